"""Computes a fitted model's mixtures S for any rows, and the variance that they explain.

S is lazy over data on disk, and computed at once for data in memory.
"""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.execution.graphs import Arrays, Outputs, compute, deferred
from fairaa_dask.execution.staging import Staged, stage
from fairaa_dask.execution.writing import Figure, LazyArrays, RowSource
from fairaa_dask.fit.mixing.draws import with_keys
from fairaa_dask.fit.options import ReadOptions
from fairaa_dask.fit.options.conflicts import refuse_conflicts
from fairaa_dask.fit.preparation.outliers.filtering import TrimmingFilter
from fairaa_dask.inputs.arrays import MemoryArray, RowArray
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.frames import FIX_THE_ORDER
from fairaa_dask.mixers import mixer_of, mixture_function
from fairaa_dask.mixers.sums import MixtureSums, MixtureSumsScan
from fairaa_dask.numerics.design import Design
from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.numerics.kernels import PRECOMPUTED, KernelMap
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.rows import Rows, uniform
from fairaa_dask.passes.reader import TOTAL, Reader, RowFunction, RowMap, Scan
from fairaa_dask.passes.s_update import PassResult, SUpdateScan
from fairaa_dask.passes.statistics import MomentsScan, TraceScan
from fairaa_dask.records.rows import COEFFICIENTS, ERROR, OUTLIER, SENSITIVE, RowArrays, as_lazy

WEIGHT = "weight/"
"""The key of the rows' weights among the outputs."""
SOME_ERRORS = "some errors/"
"""That of the errors of some random rows."""
_ROUNDING = 1e-12
"""Long sums of float64 that differ by less than this fraction count as equal."""
_CANCELLED = 1e-14
"""A difference of two sums that is below this fraction of them is only rounding error."""
_SHUFFLED = (
    "X went through a shuffle of a Dask frame, so the rows of S need not be in the order in which "
    f"you next compute that frame. Do not pair them by position. {FIX_THE_ORDER}; or pair them by "
    "the frame's index, which to_xarray and save keep."
)


@dataclass(frozen=True, eq=False)
class ComputedRows(RowArrays):
    """Row arrays that were computed from data, and not read from a store."""

    weights: RowArray | None = None
    """The weights of all the data's rows, dropped ones too. No store or pickle holds them."""
    row_weights: Any = None
    """Those of S's rows, (n,), if the attributes were asked for. Outliers have theirs."""
    some_errors: Any = None
    """If asked for, some rows' squared errors, (n,): NaN for other rows, and ∞ for outliers."""
    source: RowMap | None = None
    """If they are to be written, what computes them all without the arrays' own graphs."""


def _sums_of_block(start: int, arrays: Arrays) -> list[PassResult]:
    return [arrays[TOTAL]] if TOTAL in arrays else []  # else no row had a mixture


def _joined_sums(parts: list[list[PassResult]]) -> list[PassResult]:
    found = [each for part in parts for each in part]
    return [MixtureSumsScan.combine(found)] if found else []


SUMS = Figure(_sums_of_block, _joined_sums)
"""The sums over the mixtures that are written, as a list of one `PassResult`."""


def source_of(rows: RowArrays) -> RowSource:
    """Return what gives tasks the blocks of these arrays."""
    if isinstance(rows, ComputedRows) and rows.source:
        return rows.source
    return LazyArrays({name: as_lazy(each) for name, each in rows.arrays.items()}, rows.on_driver)


@dataclass(eq=False)
class Mixtures:
    """Holds a model and a data set, from which S is computed whenever it is asked for."""

    model: Model
    reader: Reader
    """It reads the data as the user gave them, and never a staged copy."""
    reading: ReadOptions
    staged: Staged | None = None
    """The data in row blocks, for as long as the fit or a `streaming` block keeps them."""

    def __post_init__(self) -> None:
        row_filter = TrimmingFilter.around(self.reader.row_filter, self.model.outliers)
        self.reader = replace(self.reader, row_filter=row_filter)
        draws = mixer_of(self.model).draws
        self.reader.data = with_keys(self.reader.data, draws)
        if self.staged:
            self.staged.data = with_keys(self.staged.data, draws)

    @property
    def in_memory(self) -> bool:
        return isinstance(self.reader.data.X, MemoryArray)

    def rows(self, *, sensitive: bool = False, checked_share: float = 0.0) -> ComputedRows:
        """Return S, of shape (n, K), with the rows' identities and, if asked, their attributes.

        A copy that it needs lives as long as the arrays do. If a read has counted the rows, the
        copy is made only when the arrays are computed. A random `checked_share` of the rows also
        get their errors.
        """
        outputs, reader = self._outputs(sensitive, checked_share), self.reader
        must_copy = self.staged is None and not reader.data.streams
        # The blocks are the copy's, so only counts that cover all of S tell its chunks in advance.
        sizes = [] if reader.checksums is None else reader.checksums.counts.tolist()
        if must_copy and sum(sizes) == sum(reader.map_sizes):
            identities = {name: ((), x.dtype) for name, x in reader.data.identities.items()}
            arrays = deferred(
                lambda: self._map(outputs, checked_share).arrays(), sizes, outputs | identities
            )
            return self._described(compute(arrays, on_driver=True) if self.in_memory else arrays)
        source = self._map(outputs, checked_share)
        return self._described(source.computed() if self.in_memory else source.arrays())

    def rows_to_write(
        self, checked_share: float = 0.0, observed: Design | None = None
    ) -> ComputedRows:
        """Return `rows` with the attributes, for `source_of` to compute. No graph is built.

        Given the `observed` attributes, the blocks also hold what `SUMS` adds up.
        """
        source = self._map(self._outputs(True, checked_share), checked_share, observed)
        arrays = deferred(source.arrays, source.sizes, source.outputs)
        return replace(self._described(arrays), source=source)

    def _outputs(self, sensitive: bool, checked_share: float) -> dict[str, Any]:
        """Return the trailing shape and the dtype of each array that `rows` computes."""
        if self.reader.checksums is None and self.reader.row_filter.shortens:
            self.scan([], "survey", "counting the complete rows")  # for the shape of S
        reader, data = self.reader, self.reader.data
        if data.shuffled:
            warnings.warn(_SHUFFLED, DataWarning, stacklevel=2)
        outputs = {COEFFICIENTS: (self.model.A.shape[:1], data.dtype)}
        if self.reading.keep_errors:
            if self.reading.kernel == PRECOMPUTED:
                refuse_conflicts(["`keep_errors`", "a precomputed kernel"])
            if ERROR in data.identities:
                raise InputError(f"The rows' errors are kept as {ERROR!r}, so rename that index.")
            outputs[ERROR] = (), np.dtype(np.float64)
        if checked_share:
            outputs[SOME_ERRORS] = (), np.dtype(np.float64)
        if isinstance(reader.row_filter, TrimmingFilter):
            outputs[OUTLIER] = (), np.dtype(bool)
        if sum(reader.map_sizes) < data.X.shape[0]:
            outputs["sample"] = (), np.dtype(np.int64)
        if sensitive and data.weights is not None:
            outputs[WEIGHT] = (), np.dtype(np.float64)
        for u, attribute in enumerate(reader.attributes if sensitive else ()):
            outputs[f"{SENSITIVE}{u}"] = (), np.dtype(np.int16 if attribute.groups else np.float64)
        return outputs

    def _described(self, arrays: dict[str, Any]) -> ComputedRows:
        """Return the computed arrays with their metadata."""
        data, attributes = self.reader.data, self.reader.attributes
        attrs = {f"{SENSITIVE}{u}": _attribute_attrs(each) for u, each in enumerate(attributes)}
        attrs = {name: each for name, each in attrs.items() if name in arrays}
        described = {**data.identity_attrs, **attrs}
        beside = data.weights, arrays.pop(WEIGHT, None), arrays.pop(SOME_ERRORS, None)
        return ComputedRows(arrays, data.X.on_driver, described, tuple(attrs), *beside)

    def scan(self, scans: Sequence[Scan[Any]], stage: str, title: str) -> list[Any]:
        """Serve `scans` with one read of these rows."""
        with self.streaming() as staged:
            reader = replace(self.reader, data=staged.data)
            results = reader.scan(scans, stage, title)
        self.reader = replace(reader, data=self.reader.data)
        return results

    def _map(
        self, outputs: Outputs, checked_share: float, observed: Design | None = None
    ) -> RowMap:
        """Return the map to these `outputs`, which keeps any copy of the data alive."""
        staged = self.staged or stage(self.reader.data, self.reading.work_dir, self.reader.progress)
        reader = replace(self.reader, data=staged.data)
        origins = tuple(each.origin for each in reader.attributes)
        solve = _Solve(self.model, tuple(outputs), checked_share, origins, observed)
        return reader.map(solve, outputs, staged, takes_sparse=self.model.takes_sparse)

    @contextmanager
    def streaming(self) -> Iterator[Staged]:
        """Keep one copy, if the data need one, for all reads in the block."""
        if self.staged is not None:
            yield self.staged
            return
        self.staged = stage(self.reader.data, self.reading.work_dir, self.reader.progress)
        try:
            yield self.staged
        finally:
            self.staged.close()
            self.staged = None


def explained_variance(mixtures: Mixtures) -> float:
    """Return 1 − RSS/TSS in the fitted space, with TSS about these rows' mean, in one read."""
    found, moments = mixtures.scan(variance_scans(mixtures.model), "score", "scoring")
    return variance_ratio(mixtures.model, found, moments)


def variance_scans(model: Model) -> list[Scan[Any]]:
    """Return the scans whose two results `variance_ratio` takes."""
    feature_map = model.feature_map
    mixing = (MixtureSumsScan if model.mixer else SUpdateScan)(model, Design.without_attributes())
    if isinstance(feature_map, KernelMap):
        if feature_map.kernel.function == PRECOMPUTED:
            warnings.warn(
                "A precomputed matrix lacks k(x, x) for new rows, so the explained variance counts "
                "only what the landmarks span, and may be too high.",
                DataWarning,
                stacklevel=2,
            )
        return [mixing, TraceScan(feature_map, training=False)]
    return [mixing, MomentsScan.of_columns()]


def variance_ratio(model: Model, found: PassResult, moments: Any) -> float:
    """Return 1 − RSS/TSS from the results of `variance_scans`."""
    feature_map = model.feature_map
    weight, offset = found.sums.P.sum(), found.sums.Q.sum(axis=0)
    if not weight and model.outliers:
        raise InputError("Every one of these rows is an outlier to this model, so none is scored.")
    if isinstance(feature_map, LinearMap):
        shift = np.nan_to_num(moments.mean - feature_map.centre)
        squares = (moments.squares + moments.weight * shift**2) * feature_map.factor**2
        # A missing value sits at the centre. Taken apart like this, no digits cancel.
        spread = moments.squares + moments.weight * shift**2 * (1 - moments.weight / weight)
        spread[moments.constant & np.isclose(moments.weight, weight, _ROUNDING, 0)] = 0.0
        spread = moments.squares * ~moments.constant if feature_map.ignores_gaps else spread
        known = ~np.isnan(feature_map.centre)
        total, tss = squares[known].sum(), (spread * feature_map.factor**2)[known].sum()
    else:
        mean = feature_map.push(feature_map.centre)
        total = moments[-1] - 2 * mean @ offset - weight * mean @ mean
        tss = total - offset @ offset / weight
        tss *= tss > _CANCELLED * total
    rss = max(0.0, found.sums.rss(total, model.A))
    if tss <= 0:  # as scikit-learn scores a constant target
        return float(rss <= _ROUNDING * total)
    return float(1 - rss / tss)


@dataclass(frozen=True, eq=False)
class _Solve:
    """Makes, in each task, the function from a slab to its S and the other `outputs`."""

    model: Model
    outputs: Collection[str]
    checked_share: float
    origins: tuple[float, ...]
    """What was subtracted from each attribute as it was read."""
    observed: Design | None
    """If it is given, the mixtures are summed too."""

    def __call__(self) -> RowFunction:
        sums = MixtureSums(self.model, self.observed) if self.observed else None
        mixtures = sums.mix if sums else mixture_function(self.model)

        def solve(rows: Rows) -> Arrays:
            found = {COEFFICIENTS: mixtures(rows), "sample": rows.ids, WEIGHT: rows.w}
            if ERROR in self.outputs:
                found[ERROR] = self.model.row_errors(rows, found[COEFFICIENTS])
            if self.checked_share:
                found[SOME_ERRORS] = self._some_errors(rows, found[COEFFICIENTS])
            if rows.trimmed is not None:
                found |= {OUTLIER: rows.trimmed > 0, WEIGHT: rows.w + rows.trimmed}
            found |= {f"{SENSITIVE}{u}": rows.z[:, u] + x for u, x in enumerate(self.origins)}
            return {name: found[name] for name in self.outputs} | ({TOTAL: sums} if sums else {})

        return solve

    def _some_errors(self, rows: Rows, S: np.ndarray) -> np.ndarray:
        errors = np.full(len(rows), np.nan)
        at = np.flatnonzero(uniform(0, rows.ids) < self.checked_share)
        errors[at] = self.model.row_errors(some := rows[at], S[at])
        errors[at[some.untrimmed_weights > some.w]] = np.inf
        return errors


def _attribute_attrs(attribute: Attribute) -> dict[str, Any]:
    return {"long_name": attribute.name} | (
        {"labels": list(attribute.groups)} if attribute.groups else {}
    )
