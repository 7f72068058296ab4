"""The one read of the new rows, for their moments, their segments and a bounded sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fairaa_dask.fit.mixing.draws import with_keys
from fairaa_dask.fit.mixtures import variance_ratio, variance_scans
from fairaa_dask.fit.preparation.outliers.filtering import TrimmingFilter
from fairaa_dask.fit.preparation.sampling import Sampling, budget_for
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.transform import mixtures_of
from fairaa_dask.inputs.attributes import Attribute, AttributeColumn
from fairaa_dask.inputs.data import Data
from fairaa_dask.mixers import mixer_of, mixture_function
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.numerics.mixing.draws import RowDraws
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.moments import Moments
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.attributes import count_groups, summarise_attributes
from fairaa_dask.passes.reader import Accumulator, RowFilter, Scan, Unseen
from fairaa_dask.progress import Progress


@dataclass(frozen=True, eq=False)
class NewRows:
    """What one read found. Outliers and the rows of new groups count, unless a field says not."""

    model: Model
    attributes: tuple[Attribute, ...]
    """The model's, with any new groups last. There are none if the rows came without them."""
    n_given: int
    n_kept: int
    weight: float
    columns: Moments
    groups: tuple[np.ndarray, ...]
    """The weight of each group of each attribute."""
    unseen: dict[str, int]
    """For some columns, the number of rows with a label that the fit did not see."""
    sample: Rows
    """Its weights stand for all rows, up to a factor."""
    is_complete: bool
    mixed: Rows
    """The sample's rows that get a mixture. Outliers have no weight, as in the fit."""
    S: np.ndarray
    """Their mixtures, of shape (rows, K)."""
    segments: np.ndarray
    """The weight of the rows that each archetype leads, of shape (K,)."""
    explained: float | None
    """What `score` gives, unless every row is an outlier or gets no mixture."""

    @classmethod
    def read(cls, result: FitResult, data: Data) -> Self:
        """Read `data` once. `result` must take gaps and unseen groups without an error."""
        progress = Progress(result.reading.verbose)
        mixtures = mixtures_of(result, data, progress)
        model, reader = mixtures.model, mixtures.reader
        columns = reader.data.attributes or _of_attributes(result.attributes, data.attributes)
        known = result.attributes if columns else ()
        data = replace(reader.data, attributes=columns)
        if result.hiding and not mixer_of(model).draws:  # IDs tell people apart, for the leak
            data = with_keys(data, RowDraws(0))

        row_filter = reader.row_filter
        row_filter = row_filter.first if isinstance(row_filter, TrimmingFilter) else row_filter
        attributes, group_rows = _with_new_groups(data, known, drop=row_filter.drop)
        summary = summarise_attributes(replace(data, attributes=()), [], drop=row_filter.drop)
        summary = replace(summary, attributes=attributes, group_rows=group_rows)
        budget = budget_for(summary, data.X.shape[1])
        scan = _MixingScan(model, len(reader.attributes), reader.unseen, variance_scans(model))
        sampling = Sampling(summary, budget, result.outcome.seed, {"": scan}, "drift", "comparing")
        reader = replace(reader, data=data, attributes=attributes, row_filter=row_filter, unseen={})
        with replace(mixtures, reader=reader).streaming() as staged:
            drawn = sampling.once(reader := replace(reader, data=staged.data))

        statistics, (segments, variances) = drawn.statistics, drawn.others[""]
        sample = replace(drawn.weighted, w=drawn.weighted.w / drawn.weighted.w.max())
        with one_blas_thread():
            mixed = scan.usable(sample)
            S = mixture_function(model)(scan.for_model(mixed))
        assert reader.checksums is not None
        conversion = data.provenance.conversion or {}
        return cls(
            model=model,
            attributes=attributes,
            n_given=conversion.get("rows_read", data.X.shape[0]),
            n_kept=int(reader.checksums.counts.sum()),
            weight=statistics.attributes.weight,
            columns=statistics.columns,
            groups=statistics.attributes.groups,
            unseen=dict(conversion.get("unseen", {})),
            sample=sample,
            is_complete=len(sample) == statistics.rows,
            mixed=mixed,
            S=S,
            segments=segments,
            explained=variance_ratio(model, *variances) if variances else None,
        )


def _of_attributes(
    known: Sequence[Attribute], given: tuple[AttributeColumn, ...]
) -> tuple[AttributeColumn, ...]:
    """Return the columns of the `known` attributes: by name, else by position, else none."""
    by_name = {column.name: column for column in given}
    if all(each.name in by_name for each in known):
        return tuple(by_name[each.name] for each in known)
    return given if len(given) == len(known) else ()


def _with_new_groups(
    data: Data, known: Sequence[Attribute], *, drop: bool
) -> tuple[tuple[Attribute, ...], tuple[np.ndarray, ...]]:
    """Return the attributes with the groups that only `data` have, and each group's rows."""
    attributes, group_rows = [], []
    for attribute, counts in zip(known, count_groups(data, known, drop=drop), strict=True):
        groups = tuple(dict.fromkeys([*(attribute.groups or ()), *counts]))
        attributes.append(replace(attribute, groups=groups or None))
        group_rows.append(np.array([counts[label] for label in groups], int))
    return tuple(attributes), tuple(group_rows)


@dataclass(frozen=True, eq=False)
class _MixingScan(Scan[tuple[np.ndarray, list[Any]]]):
    """Weighs the segments, and serves the scans for the variance, on the rows with a mixture."""

    model: Model
    n_needed: int
    """The number of attributes that the model's mixtures depend on."""
    unseen: Unseen
    variances: Sequence[Scan[Any]]

    @property
    def takes_sparse(self) -> bool:
        return all(scan.takes_sparse for scan in self.variances)

    def usable(self, rows: Rows) -> Rows:
        """Return the rows that get a mixture, with the weight taken from any outliers."""
        for u, codes in self.unseen.items():
            rows = rows[~np.isin(rows.z[:, u], codes)]
        return TrimmingFilter.around(RowFilter(), self.model.outliers)(rows)

    def for_model(self, rows: Rows) -> Rows:
        """Return the rows with only the attributes that the model takes."""
        return replace(rows, z=np.ascontiguousarray(rows.z[:, : self.n_needed]))

    def start(self) -> Accumulator[tuple[np.ndarray, list[Any]]]:
        return _MixingAccumulator(self)

    def combine(
        self, parts: Sequence[tuple[np.ndarray, list[Any]]]
    ) -> tuple[np.ndarray, list[Any]]:
        by_scan = zip(*(variances for _, variances in parts if variances), strict=True)
        combined = [scan.combine(x) for scan, x in zip(self.variances, by_scan, strict=False)]
        return np.sum([segments for segments, _ in parts], axis=0), combined


class _MixingAccumulator(Accumulator[tuple[np.ndarray, list[Any]]]):
    def __init__(self, scan: _MixingScan) -> None:
        self._scan, self._mixtures = scan, mixture_function(scan.model)
        self._segments, self._has_weight = np.zeros(len(scan.model.A)), False
        self._variances = [each.start() for each in scan.variances]

    def add(self, rows: Rows) -> None:
        if not len(rows := self._scan.for_model(self._scan.usable(rows))):
            return
        leading = self._mixtures(rows).argmax(axis=1)
        self._segments += np.bincount(leading, rows.untrimmed_weights, len(self._segments))
        self._has_weight |= bool(rows.w.any())
        for accumulator in self._variances:
            accumulator.add(rows)

    def result(self) -> tuple[np.ndarray, list[Any]]:
        return self._segments, [each.result() for each in self._variances if self._has_weight]
