"""The reads that come before the solver, and what they leave for it."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.fit import validation
from fairaa_dask.fit.options import DataOptions, ModelOptions
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.data import Data
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.kernels import (
    PRECOMPUTED,
    SHIFT_FREE,
    Kernel,
    KernelSpace,
    check_symmetric,
    choose_landmarks,
    inverse_root,
    kernel_inputs,
)
from fairaa_dask.numerics.model import Fairness, Predictor, predicted_design
from fairaa_dask.numerics.moments import AttributeMoments, Moments, squared_lengths
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.spaces import LinearSpace, Space
from fairaa_dask.passes.attributes import AttributeSummary, summarise_attributes
from fairaa_dask.passes.reader import MemoryReader, MissingPolicy, Reader, Scan, SpanChecksums
from fairaa_dask.passes.statistics import (
    ColumnStatistics,
    FarthestRowsScan,
    MomentsScan,
    PoissonSampler,
    StatisticsScan,
    TraceScan,
)
from fairaa_dask.progress import Progress
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import BaseSample, Budget

# MERGED: Choosing a kernel's landmarks, and measuring how much of the data they span.


_EXACT_ROWS, _LANDMARKS = 1_024, 512
_POOR_SHARE = 0.9
_LEAST_VARIANCE = 1e-9
"""As a share of Σ k(x, x). It leaves the kernel's variance some six digits above rounding."""
_PROBED_ROWS = 4_096


def default_landmarks(n: int) -> int:
    return n if n <= _EXACT_ROWS else _LANDMARKS


def kernel_space(
    options: DataOptions,
    inputs: LinearSpace,
    sample: Rows,
    far: Rows,
    statistics: ColumnStatistics,
    read: Callable[[TraceScan], np.ndarray],
) -> tuple[KernelSpace, float, float]:
    """Return the space, the kernel's total variance, and the share of it that the space holds.

    The total counts what the landmarks miss, so the error does too. The share is estimated on
    `sample`, whose weights stand for all rows; over all rows it would cost r² each.
    """
    assert options.kernel is not None
    function, count = options.kernel.function, options.kernel.n_landmarks
    centred = options.standardize or function in SHIFT_FREE
    seen = kernel_inputs(inputs, centred, sample.X)
    kernel = Kernel.of(function, options.kernel.params, seen, sample.w)
    chosen = rows = Rows.join([sample, far[~np.isin(far.ids, sample.ids)]])
    count = count or (len(rows) if function == PRECOMPUTED else default_landmarks(statistics.rows))
    if count < len(rows):
        chosen = rows[_spread(rows, inputs, statistics, count, options.seed)]

    if function == PRECOMPUTED:
        landmarks, basis = np.zeros((0, 0)), _precomputed_basis(rows, chosen)
    else:
        landmarks = kernel_inputs(inputs, centred, chosen.X)
        basis = inverse_root(kernel(landmarks, landmarks))
    space = KernelSpace(np.zeros(len(basis)), inputs, centred, kernel, landmarks, basis)
    lost = _mean_missed(space, sample, chosen, complete=len(sample) == statistics.rows)

    sums, weight = read(TraceScan(space)), statistics.attributes.weight
    space = replace(space, centre=sums[:-1] / weight)
    mean = space.push(space.centre)
    tss = float(sums[-1] - weight * mean @ mean)
    if statistics.columns.constant.all():
        return space, 0.0, 1.0
    if tss <= _LEAST_VARIANCE * sums[-1]:
        raise InputError(
            "The kernel cannot tell the rows apart: its values for different rows agree to nine "
            "digits or more, and the rest is rounding. Use a larger gamma, or standardize "
            "(--standardize) so that no column's unit or offset hides the differences."
        )
    captured = float(np.clip(1 - weight * lost / tss, 0.0, 1.0))
    if captured < _POOR_SHARE:
        warnings.warn(
            f"The {len(chosen):,} landmarks capture only {captured:.0%} of the kernel's variance. "
            "Use more (--landmarks, n_landmarks) or a wider kernel (a smaller gamma).",
            DataWarning,
            stacklevel=2,
        )
    return space, tss, captured


def _precomputed_basis(rows: Rows, chosen: Rows) -> np.ndarray:
    """A row of the matrix is k(x, ·) for all rows, so the basis is zero but at the landmarks."""
    check_symmetric(rows.X[:, rows.ids])
    root = inverse_root(chosen.X[:, chosen.ids].astype(np.float64))
    basis = np.zeros((rows.X.shape[1], root.shape[1]))
    basis[chosen.ids] = root
    return basis


def _mean_missed(space: KernelSpace, sample: Rows, chosen: Rows, *, complete: bool) -> float:
    """The mean of k(x, x) − ‖φ(x)‖², which no positive semi-definite kernel makes negative.

    The landmarks miss nothing of themselves, so they would flatter a sample that holds them.
    """
    others = sample[~np.isin(sample.ids, chosen.ids)]
    if not complete and len(others):
        sample = others[np.arange(0, len(others), -(-len(others) // _PROBED_ROWS))]
    lengths = space.diagonal(sample.X, sample.ids)
    missed = lengths - np.square(space.embed(sample.X)).sum(axis=1)
    if (missed < -0.01 * (np.abs(lengths) + np.abs(lengths).mean())).any():
        row = sample.ids[missed.argmin()]
        raise InputError(
            f"The kernel matrix is not positive semi-definite: row {row} is more similar to the "
            "landmarks than its similarity to itself allows."
        )
    return float(np.average(missed, weights=sample.w))


def _spread(
    rows: Rows, inputs: LinearSpace, statistics: ColumnStatistics, count: int, seed: int
) -> np.ndarray:
    groups = [
        np.flatnonzero(rows.z[:, u] == code)
        for u, levels in enumerate(statistics.attributes.levels)
        if levels
        for code in np.unique(rows.z[:, u])
    ]
    return choose_landmarks(inputs.embed(rows.X), groups, count, np.random.default_rng(seed))


@dataclass(frozen=True, eq=False)
class Prepared:
    """All that is known about the data before any model is fitted. Models can share it."""

    attributes: tuple[Attribute, ...]
    policy: MissingPolicy
    checksums: SpanChecksums
    reads: int
    n_rows: int
    """Of the source."""
    n_weighted: int
    """The rows that were kept and have weight."""
    columns: Moments
    attribute_moments: AttributeMoments
    budget: Budget
    random: Rows
    """A plain random sample, in which each row had its own chance."""
    probabilities: np.ndarray
    far: Rows
    space: Space
    tss: float
    captured: float | None
    """The share of a kernel's variance that the landmarks span."""
    predictor: Predictor | None
    predictions: Moments | None
    seed: int

    @cached_property
    def base(self) -> BaseSample:
        observed = self.attribute_moments.design(balanced=True)
        base = BaseSample.of(
            self.random, self.probabilities, self.far, self.space, observed, self.n_weighted
        )
        if isinstance(self.space, LinearSpace):
            return base.calibrated(self.columns.squares * self.space.factor**2)
        return base

    @property
    def estimated_weights(self) -> np.ndarray:
        """The weights with which `random` stands for all rows."""
        return self.random.w / self.probabilities

    def reader(self, data: Data, progress: Progress) -> Reader:
        return Reader(data, self.attributes, progress, self.policy, self.checksums, self.reads)

    def problem(self, model: ModelOptions) -> Problem:
        validation.check_rows(
            model.K, int(self.checksums.counts.sum()), "rows without missing values"
        )
        fairness, lam = Fairness.none(), np.inf
        if model.strength > 0 and self.tss > 0:
            design = self.attribute_moments.design(balanced=not model.paper_scale)
            if self.predictions is not None:
                design = predicted_design(design, self.predictions)
            fairness = Fairness(design, self.predictor)
            lam = model.strength * (1.0 if model.paper_scale else self.tss / design.weight**2)
        init = self.space.embed(model.init) if isinstance(model.init, np.ndarray) else model.init
        return Problem(
            K=model.K,
            base=self.base,
            budget=self.budget,
            n_rows=self.n_rows,
            tss=self.tss,
            fairness=fairness,
            lam=lam,
            init=init,
            n_init=model.n_init,
            max_iter=model.max_iter,
            tol=model.tol,
            seed=self.seed,
        )


def prepare(
    data: Data,
    options: DataOptions,
    models: Sequence[ModelOptions],
    progress: Progress,
    reads: int = 0,
    new_reader: Callable[..., Reader] = Reader,
) -> Prepared:
    """Read the attributes; X for its moments and the sample; and X again for what needs those.

    `reads` are those already spent on the data. When the sample is all the rows, one read is all.
    """
    kinds = options.kinds([column.name for column in data.attributes])
    attribute_summary = summarise_attributes(data, kinds, drop=options.missing == "drop")
    validation.check_total_weight(attribute_summary.weight)
    for attribute, rows in zip(
        attribute_summary.attributes, attribute_summary.group_rows, strict=True
    ):
        validation.check_groups(attribute, rows)
    for model in models:
        if model.strength > 0:
            validation.check_hessian(attribute_summary.attributes, model.K, blind=options.blind)

    width = data.X.shape[1]
    if options.kernel:
        width = max(width, options.kernel.n_landmarks or default_landmarks(attribute_summary.rows))
    budget = Budget.of(
        attribute_summary.rows,
        width,
        sum(attribute.levels for attribute in attribute_summary.attributes),
    )
    reader = new_reader(data, attribute_summary.attributes, progress, reads=reads)
    statistics, sampler, masked = _first_read(reader, attribute_summary, budget, options)
    validation.check_statistics(
        data, statistics, attribute_summary.attributes, options.missing, masked
    )

    random, probabilities = statistics.sample, sampler.probabilities(statistics.sample)
    estimate, complete = replace(random, w=random.w / probabilities), len(random) == statistics.rows
    inputs = _linear_space(statistics.columns, masked, options.standardize, data.feature_weights)

    def read(*scans: Scan, title: str) -> list:
        return (MemoryReader(random, reader) if complete else reader).scan(scans, "scout", title)

    scans: list[Scan] = [] if complete else [_far_scan(inputs, random, budget.far)]
    predictor = None
    if options.blind:
        standardised = _linear_space(statistics.columns, masked, True, None)
        predictor = Predictor.fit(standardised, statistics.attributes.levels, estimate)
        scans.append(MomentsScan(predictor))
    found = read(*scans, title="finding the extreme rows") if scans else []
    far = random.none() if complete else found[0].rows

    if not (options.kernel and options.kernel.function == PRECOMPUTED):
        validation.warn_of_wild_values(data, random, far)
    space: Space = inputs
    tss, captured = (
        float((statistics.columns.squares * inputs.factor**2)[~statistics.columns.constant].sum()),
        None,
    )
    if options.kernel:
        space, tss, captured = kernel_space(
            options,
            inputs,
            estimate,
            far,
            statistics,
            lambda scan: read(scan, title="centring the kernel")[0],
        )
    assert reader.checksums is not None
    return Prepared(
        attributes=attribute_summary.attributes,
        policy=reader.policy,
        checksums=reader.checksums,
        reads=reader.reads,
        n_rows=data.X.shape[0],
        n_weighted=statistics.rows,
        columns=statistics.columns,
        attribute_moments=statistics.attributes,
        budget=budget,
        random=random,
        probabilities=probabilities,
        far=far,
        space=space,
        tss=tss,
        captured=captured,
        predictor=predictor,
        predictions=found[-1] if predictor else None,
        seed=options.seed,
    )


def _first_read(
    reader: Reader, attribute_summary: AttributeSummary, budget: Budget, options: DataOptions
) -> tuple[ColumnStatistics, PoissonSampler, np.ndarray]:
    """The first read, with the sampler that drew its sample and the columns that are masked.

    It is repeated only when dropping rows depends on the mask, or leaves too small a sample.
    """
    data, drop = reader.data, options.missing == "drop"
    levels = tuple(attribute.levels for attribute in attribute_summary.attributes)

    def read(boost: float = 1.0) -> tuple[ColumnStatistics, PoissonSampler]:
        sampler = PoissonSampler.of(
            attribute_summary, boost * budget.random, boost * budget.per_group, options.seed
        )
        return reader.scan([StatisticsScan(sampler, levels)], "survey", "checking the data")[
            0
        ], sampler

    masked = np.zeros(data.X.shape[1], bool)
    # Until the mask is known, only a missing attribute can drop a row.
    reader.policy = MissingPolicy(drop, ~masked if data.mask_empty_columns else None)
    statistics, sampler = read()
    assert reader.checksums is not None
    if data.mask_empty_columns:
        masked = statistics.columns.absent == reader.checksums.counts.sum()
        masked &= statistics.first_bad[1] > data.X.shape[0]
        reader.policy = MissingPolicy(drop, masked)
        if drop and statistics.columns.absent[~masked].any():
            statistics, sampler = read()
    if len(statistics.sample) < min(statistics.rows, budget.random) // 2 or not len(
        statistics.sample
    ):
        statistics, sampler = read(
            attribute_summary.rows
            / max(1, statistics.rows)
            * (1 + 9 * (not len(statistics.sample)))
        )
    return statistics, sampler, masked


def _linear_space(
    columns: Moments, masked: np.ndarray, standardize: bool, feature_weights: np.ndarray | None
) -> LinearSpace:
    factor = np.ones(len(masked))
    if standardize:
        factor = np.where(columns.constant, 1.0, reciprocal(np.sqrt(columns.variance)))
    if feature_weights is not None:
        factor *= np.sqrt(feature_weights)
    return LinearSpace(np.where(masked, np.nan, columns.mean), factor)


def _far_scan(space: LinearSpace, sample: Rows, size: int) -> FarthestRowsScan:
    """No row nearer than the sample's own `size`-th farthest can be among the farthest of all."""
    lengths = np.sort(squared_lengths(sample.X, space.centre, space.factor))
    return FarthestRowsScan(space, size, lengths[-size] if len(lengths) >= size else 0.0)
