"""`audit` reads X once, for a sample and the explained variance, and audits on that sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.estimators.base import Archetypes, result_of, set_result
from fairaa_dask.evaluation.auditor import Auditor
from fairaa_dask.fit.mixtures import variance_ratio, variance_scans
from fairaa_dask.fit.options import DataOptions, data_options
from fairaa_dask.fit.preparation import draw_sample
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.transform import mixtures_of, new_data
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.labels import is_unnamed
from fairaa_dask.numerics.kernels import KernelSpace
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.attributes import AttributeSummary, summarise_attributes
from fairaa_dask.passes.reader import Accumulator, Scan
from fairaa_dask.progress import Progress
from fairaa_dask.records.audit import Audit
from fairaa_dask.solvers.sample import Budget


def audit(
    model: Archetypes,
    X: Any,
    *,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    sensitive_kind: str | Mapping[str, str] | None = None,
    random_state: Any = None,
) -> Audit:
    """Find out what a model's mixtures, S, reveal about sensitive attributes.

    A linear classifier and a tree classifier try to predict each attribute from S, and from X, on
    held-out rows of a bounded sample. X is read once. The result is also kept as `model.audit_`,
    and `save` stores it.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator.
    X : array of shape (n, d)
        The training rows or new ones, in any form that `fit` takes.
    sensitive_features : array of shape (n,) or (n, attributes), a frame or dict, or names
        The attributes to test. They may include others than those of the fit.
    sample_weight : array of shape (n,), optional
        How much each row counts.
    sensitive_kind : {"auto", "groups", "continuous"}, or a dict of them by attribute
        For attributes that the model does not know. By default, the model's own setting.
    random_state : int, optional
        Chooses the sample and its splits. By default, the model's seed.

    Returns
    -------
    Audit
        Print it, or use its `verdict`, `leak` and `attributes`.

    Examples
    --------
    >>> import numpy as np
    >>> from fairaa_dask import AA, audit
    >>> X = np.random.default_rng(0).dirichlet([0.3] * 3, 200)
    >>> z = X[:, 0] > 0.3
    >>> model = AA(3, random_state=0).fit(X)
    >>> audit(model, X, sensitive_features=z).leak
    True
    """
    if not isinstance(model, Archetypes):
        raise InputTypeError(f"audit takes a fitted model first, not {type(model).__name__}.")
    result = result_of(model)
    data = new_data(result, X, sensitive_features, sample_weight)
    result = audit_rows(result, data, sensitive_kind, random_state)
    set_result(model, result)
    assert result.audit is not None
    return result.audit


def audit_rows(result: FitResult, data: Data, sensitive_kind: Any, random_state: Any) -> FitResult:
    """Return `result` with an audit on `data`, which are read once."""
    _check_attributes(data, result)
    options = _options(result, data, sensitive_kind, random_state)
    mixtures = mixtures_of(result, data, Progress(result.reading.verbose))
    needed, own = mixtures.reader.attributes, mixtures.reader.data.attributes
    columns = (*own, *(column for column in data.attributes if column not in own))
    data = replace(mixtures.reader.data, attributes=columns)
    summary = _attribute_summary(data, result, needed, options)
    reader = replace(mixtures.reader, data=data, attributes=summary.attributes)
    scans = [_FirstColumns(scan, len(needed)) for scan in variance_scans(mixtures.model)]
    budget = _budget(summary, result)
    with replace(mixtures, reader=reader).streaming() as staged:
        reader = replace(reader, data=staged.data)
        drawn = draw_sample(
            reader, summary, budget, options.seed, scans, stage="audit", title="auditing"
        )
    sample = drawn.statistics.sample
    auditor = Auditor(summary.attributes, sample, drawn.probabilities, options.seed)
    return auditor.audited(result, variance_ratio(mixtures.model, *drawn.others))


def _options(result: FitResult, data: Data, sensitive_kind: Any, random_state: Any) -> DataOptions:
    """Return the fit's options for reading data, with the audit's own arguments on top."""
    given = {"random_state": random_state, "sensitive_kind": sensitive_kind}
    # The kernel is settled, and a callable one is not among the settings that were kept.
    settings = {k: v for k, v in result.spec.params.items() if k != "kernel"}
    settings["missing"] = result.reading.missing
    options = data_options(settings | {k: v for k, v in given.items() if v is not None})
    if sensitive_kind is not None:
        options.kinds([column.name for column in data.attributes])  # refuses a misspelt name
    return options


def _check_attributes(data: Data, result: FitResult) -> None:
    """Raise unless the data hold the attributes on which the model's S depends.

    Matched by position alone, another attribute could be taken for one of the model's.
    """
    if not data.attributes:
        raise InputError("An audit needs the attribute to test: pass sensitive_features.")
    given = [column.name for column in data.attributes]
    needed = [each.name for each in result.needed_attributes]
    unnamed = any(all(map(is_unnamed, each)) for each in (given, needed))
    if not unnamed and not set(needed) <= set(given):
        raise InputError(
            f"This model's S depends on {needed}, but sensitive_features holds {given}. Pass the "
            "model's attributes under their names, together with any others to test."
        )


def _attribute_summary(
    data: Data, result: FitResult, needed: tuple[Attribute, ...], options: DataOptions
) -> AttributeSummary:
    """Summarise the attributes. The model's `needed` ones come first, and keep its codes."""
    known = {attribute.name: attribute for attribute in result.attributes}

    def kind(name: str, attribute: Attribute | None) -> str:
        if attribute is not None:
            return "groups" if attribute.groups else "continuous"
        setting = options.sensitive_kind
        return setting if isinstance(setting, str) else setting.get(name, "auto")

    names = [column.name for column in data.attributes]
    matches = [*needed, *map(known.get, names[len(needed) :])]
    summary = summarise_attributes(
        data, list(map(kind, names, matches)), drop=options.missing == "drop"
    )
    group_rows = list(summary.group_rows)
    for u, attribute in enumerate(needed):
        found = dict(zip(summary.attributes[u].groups or (), group_rows[u], strict=True))
        group_rows[u] = np.array([found.get(label, 0) for label in attribute.groups or ()], int)
    attributes = (*needed, *summary.attributes[len(needed) :])
    return replace(summary, attributes=attributes, group_rows=tuple(group_rows))


def _budget(summary: AttributeSummary, result: FitResult) -> Budget:
    """Size the sample as a fit does, so that the training rows give the fit's own sample."""
    space, width = result.model.space, result.archetypes.shape[1]
    if isinstance(space, KernelSpace):
        width = max(width, len(space.centre))
    return Budget.of(summary.rows, width, sum(each.levels for each in summary.attributes))


class _FirstColumnsAccumulator(Accumulator[Any]):
    """This passes rows on to another accumulator with only the first `count` columns of z."""

    def __init__(self, accumulator: Accumulator[Any], count: int) -> None:
        self._accumulator, self._count = accumulator, count

    def add(self, rows: Rows) -> None:
        self._accumulator.add(replace(rows, z=np.ascontiguousarray(rows.z[:, : self._count])))

    def result(self) -> Any:
        return self._accumulator.result()


@dataclass(frozen=True, eq=False)
class _FirstColumns(Scan[Any]):
    """This scan shows another only the first `count` attributes, which the model needs."""

    scan: Scan[Any]
    count: int

    def start(self) -> Accumulator[Any]:
        return _FirstColumnsAccumulator(self.scan.start(), self.count)

    def combine(self, parts: Sequence[Any]) -> Any:  # type: ignore[override]
        return self.scan.combine(parts)
