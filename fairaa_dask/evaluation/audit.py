"""`audit` reads X once, for a sample and the explained variance, and audits on that sample."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import Archetypes, result_of, set_result
from fairaa_dask.evaluation.auditor import Auditor
from fairaa_dask.evaluation.outcomes import Selection
from fairaa_dask.fit.mixing.draws import with_keys
from fairaa_dask.fit.mixtures import variance_ratio, variance_scans
from fairaa_dask.fit.options import DROPPING, EncoderOptions, parsing
from fairaa_dask.fit.preparation.sampling import Sampling, budget_for
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.transform import mixtures_of, new_data, warn_of_absent_weights, weights_in
from fairaa_dask.inputs.adapters import holds
from fairaa_dask.inputs.attributes import Attribute, is_unnamed
from fairaa_dask.inputs.attributes.bands import with_kept_bands
from fairaa_dask.inputs.attributes.kinds import kind_of, kinds_of
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder import fold
from fairaa_dask.inputs.frames import as_pandas
from fairaa_dask.inputs.values import name_of, named_attributes
from fairaa_dask.mixers import mixer_of
from fairaa_dask.mixers.ties import values_identify
from fairaa_dask.numerics.kernels import KernelMap
from fairaa_dask.numerics.mixing.draws import RowDraws
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.attributes import AttributeSummary, summarise_attributes
from fairaa_dask.passes.reader import Accumulator, Scan
from fairaa_dask.progress import Progress
from fairaa_dask.records.audit import Audit
from fairaa_dask.solvers.sample import Budget

_SAME_DEVIATIONS = 1e-6
"""Two reads of the same rows agree on each column's deviation to well within this share."""


def audit(
    model: Archetypes,
    X: Any,
    *,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    outcome: Any = None,
    top: float = 0.2,
    positive: Any = None,
    sensitive_kind: str | Mapping[str, str] | None = None,
    random_state: Any = None,
) -> Audit:
    """Find out what a model's mixtures, S, reveal about sensitive attributes.

    A linear classifier and a tree classifier try to predict each attribute from X, from a plain
    fit's S and from this model's S, on held-out rows of a bounded sample. X is read once. A
    continuous attribute is also tested by its bands, and by its lowest and highest 3%. The
    result is also kept as `model.audit_`, and `save` stores it.

    Parameters
    ----------
    model : AA, FairAA, KernelAA or FairKernelAA
        A fitted or loaded estimator.
    X : array of shape (n, d)
        The training rows or new ones, in any form that `fit` takes.
    sensitive_features : array of shape (n,) or (n, attributes), a frame or dict, or names
        The attributes to test. They may include others than those of the fit.
    sample_weight : array of shape (n,) or a name, optional
        How much each row counts. By default, the column that the fit took its weights from.
    outcome : array of shape (n,) or a name, optional
        A column that is no feature, to predict from X and from S with a linear and a boosted
        model. The audit gives their AUC or R², and how evenly they treat the groups. For three or
        more classes it gives their mean AUC, and the gap in how often a class is predicted.
    top : float, default 0.2
        For an outcome of two classes, the share of the rows that a decision selects: those that
        are likeliest to be positive. Ties are split at random.
    positive : a label, optional
        The positive class. By default it is the larger number, or "yes", or else the rarer class.
    sensitive_kind : {"auto", "groups", "continuous"}, or a dict of them by attribute
        For attributes that the model does not know. By default, the model's own setting. If it is
        given, it also applies to the outcome.
    random_state : int, optional
        Chooses the sample and its splits. By default, the model's seed.

    Returns
    -------
    Audit
        Print it, or use its `verdict`, `leak`, `attributes` and `outcome`.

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
    result, selection = result_of(model), selection_for(outcome, top, positive)
    sample_weight = weights_in(result, X, sample_weight)
    if outcome is None:
        data = new_data(result, X, sensitive_features, sample_weight)
    else:
        data = _with_outcome(result, X, sensitive_features, sample_weight, outcome)
    result = audit_rows(result, data, sensitive_kind, random_state, selection)
    set_result(model, result)
    assert result.audit is not None
    return result.audit


def audit_rows(
    result: FitResult,
    data: Data,
    sensitive_kind: Any,
    random_state: Any,
    selection: Selection | None = None,
) -> FitResult:
    """Return `result` with an audit on `data`, which are read once.

    With a `selection`, the last of the data's attributes is the outcome.
    """
    options, seed = _options(result, data, sensitive_kind, random_state)
    count = len(data.attributes) - bool(selection)
    predicted, data = data.attributes[count:], replace(data, attributes=data.attributes[:count])
    _check_attributes(data, result)
    warn_of_absent_weights(result, data)
    mixtures = mixtures_of(result, data, Progress(result.reading.verbose))
    needed, own = mixtures.reader.attributes, mixtures.reader.data.attributes
    columns = (*own, *(column for column in data.attributes if column not in own), *predicted)
    data = replace(mixtures.reader.data, attributes=columns)
    draws = mixer_of(mixtures.model).draws
    if result.hiding and not draws:  # the mixer needs no IDs, but they tell people apart
        data = with_keys(data, RowDraws(0))
    undecided = [column.name for column in predicted if sensitive_kind is None]
    summary = _attribute_summary(data, result, needed, options, undecided)
    reader = replace(mixtures.reader, data=data, attributes=summary.attributes)
    variances = enumerate(variance_scans(mixtures.model))
    scans = {str(i): _FirstColumns(scan, len(needed)) for i, scan in variances}
    budget = _budget(summary, result)
    sampling = Sampling(summary, budget, seed, scans, "audit", "auditing")
    with replace(mixtures, reader=reader).streaming() as staged:
        drawn = sampling.draw(replace(reader, data=staged.data))
    sample, attributes = drawn.statistics.sample, list(summary.attributes)
    outcome = (attributes.pop(), selection) if selection else None
    weighted = replace(sample, z=sample.z[:, : len(attributes)], w=sample.w / drawn.probabilities)
    banded = with_kept_bands(attributes, weighted, result.attributes)
    own_rows = result.deviations is not None and np.allclose(
        np.sqrt(drawn.statistics.columns.variance), result.deviations, _SAME_DEVIATIONS, 0, True
    )
    if result.hiding and not draws:
        draws = RowDraws(0, by_values=values_identify(sample))
    auditor = Auditor(banded, sample, drawn.probabilities, seed, outcome, own_rows)
    # These rows get the noise that `transform` would give them.
    applied = replace(result, model=replace(result.model, mixer=mixtures.model.mixer))
    explained = variance_ratio(mixtures.model, *drawn.others.values())
    return replace(result, audit=auditor.of_people(draws).audited(applied, explained).audit)


def selection_for(outcome: Any, top: float, positive: Any) -> Selection | None:
    """Return the decision to make on the outcome, or None if there is no outcome."""
    selection = Selection(top, positive)
    if outcome is None and selection != Selection():
        raise InputError("`top` and `positive` are about a column to predict. Give `outcome` too.")
    return None if outcome is None else selection


def check_outcome(result: FitResult, name: str, attributes: Collection[str]) -> None:
    """Refuse an outcome that is one of the `attributes` to audit, or one of the features."""
    if fold(name) in map(fold, attributes):
        raise InputError(f"The outcome {name!r} is a sensitive attribute too. Name another column.")
    features = map(fold, result.feature_names or ())
    if any(x == fold(name) or x.startswith(f"{fold(name)}=") for x in features):
        raise InputError(
            f"The outcome {name!r} is a feature of the model, so X holds the answer. Fit the model "
            "without that column, or name another."
        )


def _with_outcome(result: FitResult, X: Any, sensitive: Any, weights: Any, outcome: Any) -> Data:
    """Wrap the caller's data with the outcome as a last attribute, so that one read pairs them."""
    if sensitive is None and (own := list(result.provenance.sensitive)) and holds(X, own):
        sensitive = own
    if not isinstance(outcome, str) and np.ndim(outcome) != 1:
        raise InputError("The outcome must be one name, or have one value for each row.")
    name = outcome if isinstance(outcome, str) else name_of(outcome, "outcome")
    if isinstance(outcome, str) and not holds(X, [name]):
        raise InputError(f"X has no column {name!r} for the outcome. Check it, or pass the values.")
    names = [sensitive] if isinstance(sensitive, str) else sensitive
    by_name = isinstance(names, list | tuple) and all(isinstance(x, str) for x in names)
    if not (by_name and (isinstance(sensitive, str) or holds(X, names))):
        names = []
    given = dict.fromkeys(names) or dict(named_attributes(as_pandas(sensitive)))
    check_outcome(result, name, given)
    if names and isinstance(outcome, str):
        return new_data(result, X, [*names, name], weights)
    given[name] = outcome
    names = [*names, name]
    given |= {x: as_pandas(X)[x] for x in names if x != name or isinstance(outcome, str)}
    beside = replace(result.provenance, sensitive=(*result.provenance.sensitive, *names))
    return new_data(replace(result, provenance=beside), X, given, weights)


def _options(
    result: FitResult, data: Data, sensitive_kind: Any, random_state: Any
) -> tuple[EncoderOptions, int]:
    """Return the fit's options for reading data and its seed, with the audit's own on top."""
    options, run = replace(result.spec.encoder, missing=result.reading.missing), result.spec.run
    if sensitive_kind is not None:
        options = replace(options, sensitive_kind=parsing.sensitive_kinds(sensitive_kind))
        kinds_of(sensitive_kind, [x.name for x in data.attributes])  # refuses a misspelt name
    if random_state is not None:
        run = replace(run, random_state=parsing.random_state(random_state))
    return options, run.draw_seed()


def _check_attributes(data: Data, result: FitResult) -> None:
    """Raise unless the data hold the attributes on which the model's S depends.

    Matched by position alone, another attribute could be taken for one of the model's.
    """
    if not data.attributes:
        raise InputError("An audit needs the attribute to test: pass `sensitive_features`.")
    given = [column.name for column in data.attributes]
    needed = [each.name for each in result.needed_attributes]
    unnamed = any(all(map(is_unnamed, each)) for each in (given, needed))
    if not unnamed and not set(needed) <= set(given):
        raise InputError(
            f"This model's S depends on {needed}, but `sensitive_features` holds {given}. Pass the "
            "model's attributes under their names, together with any others to test."
        )


def _attribute_summary(
    data: Data,
    result: FitResult,
    needed: tuple[Attribute, ...],
    options: EncoderOptions,
    undecided: Collection[str],
) -> AttributeSummary:
    """Summarise the attributes. The model's `needed` ones come first, and keep its codes.

    The kinds of the columns in `undecided` follow from their values, whatever `options` say.
    """
    known = {attribute.name: attribute for attribute in result.attributes}

    def kind(name: str, attribute: Attribute | None) -> str:
        if attribute is not None:
            return "groups" if attribute.groups else "continuous"
        return "auto" if name in undecided else kind_of(options.sensitive_kind, name)

    names = [column.name for column in data.attributes]
    matches = [*needed, *map(known.get, names[len(needed) :])]
    summary = summarise_attributes(
        data, list(map(kind, names, matches)), drop=options.missing in DROPPING
    )
    group_rows = list(summary.group_rows)
    for u, attribute in enumerate(needed):
        found = dict(zip(summary.attributes[u].groups or (), group_rows[u], strict=True))
        group_rows[u] = np.array([found.get(label, 0) for label in attribute.groups or ()], int)
    attributes = (*needed, *summary.attributes[len(needed) :])
    return replace(summary, attributes=attributes, group_rows=tuple(group_rows))


def _budget(summary: AttributeSummary, result: FitResult) -> Budget:
    """Size the sample as a fit does, so that the training rows give the fit's own sample."""
    feature_map, width = result.model.feature_map, result.archetypes.shape[1]
    if isinstance(feature_map, KernelMap):
        width = max(width, len(feature_map.centre))
    return budget_for(summary, width)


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
