"""The reads that come before the solver, and what they leave for it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.fit import validation
from fairaa_dask.fit.mixing.draws import training_draws, with_candidate_keys
from fairaa_dask.fit.options import DROPPING, DataOptions, ModelOptions
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.attributes.bands import check_bands, grouping_of, with_bands
from fairaa_dask.inputs.attributes.recodings import weights_without_copies
from fairaa_dask.inputs.data import Data
from fairaa_dask.mixers.cells.gathering import GroupSizes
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
from fairaa_dask.numerics.mixing.draws import RowDraws
from fairaa_dask.numerics.mixing.grouping import Grouping
from fairaa_dask.numerics.model import Fairness, OutlierRule, Predictor, predicted_design
from fairaa_dask.numerics.moments import AttributeMoments, Moments
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.spaces import LinearSpace, Scaling, Space
from fairaa_dask.passes.attributes import AttributeSummary, summarise_attributes
from fairaa_dask.passes.farthest import FarCandidatesScan, FarthestRowsScan
from fairaa_dask.passes.outliers import OutlierCounts, TrimmingPolicy
from fairaa_dask.passes.reader import MemoryReader, MissingPolicy, Reader, Scan, SpanChecksums
from fairaa_dask.passes.statistics import (
    ColumnStatistics,
    MomentsScan,
    PoissonSampler,
    StatisticsScan,
    TraceScan,
)
from fairaa_dask.passes.sums import SumScan
from fairaa_dask.progress import Progress
from fairaa_dask.solvers.outliers import outlier_rule
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import BaseSample, Budget
from fairaa_dask.solvers.wild_rows import wild_rule

_EXACT_ROWS = 1_024
"""Up to this many rows all are landmarks, which is exact and still takes well under a second."""
_LANDMARKS = 512
"""The default beyond that. A read costs in proportion to it."""
_POOR_SHARE = 0.9
"""Landmarks that capture less of the kernel's variance limit the fit enough to warn of it."""
_LEAST_VARIANCE = 1e-9
"""As a share of Σ k(x, x). It leaves the kernel's variance some six digits above rounding."""
_CAPTURE_ROWS = 4_096
"""Enough rows to estimate the captured share to about a percent."""
_WILD_ROUNDS = 3
"""The most searches for wild rows that may find some. Each of those costs reads."""


@dataclass(frozen=True, eq=False)
class Prepared:
    """All that is known about the data before any model is fitted. Models can share it."""

    attributes: tuple[Attribute, ...]
    policy: MissingPolicy
    checksums: SpanChecksums
    reads: int
    """The reads of X so far."""
    n_rows: int
    """The rows of the source, those that are dropped too."""
    n_weighted: int
    """The rows that were kept and have weight."""
    columns: Moments
    attribute_moments: AttributeMoments
    budget: Budget
    random: Rows
    """The random sample, with the rows' own weights."""
    probabilities: np.ndarray
    """Each row of `random`'s probability of inclusion."""
    far: Rows
    """The rows farthest from the mean, unless `random` is all the rows."""
    space: Space
    tss: float
    captured: float | None
    """The share of a kernel's variance that the landmarks span."""
    predictor: Predictor | None
    """A blind model's prediction of the attributes from the features."""
    predictions: Moments | None
    """The moments of those predictions over all rows."""
    seed: int
    grouping: Grouping | None = None
    """The groups that `max_leak` hides, if any model has one."""
    group_sizes: np.ndarray | None = None
    """Those groups' weights and rows, of shape (2, groups)."""
    draws: RowDraws | None = None
    """The source of the rows' random numbers, if any model's mixer may use them."""
    outlier_rule: OutlierRule | None = None
    outlier_counts: np.ndarray | None = None
    """As `OutlierCounts` gives them."""
    wild_entries: np.ndarray | None = None
    """As `wild_rule` gives them, if those are the outliers."""

    @cached_property
    def base(self) -> BaseSample:
        """The sample that the solvers work on between passes."""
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
        """A reader that goes on from these reads, and checks that `data` have not changed."""
        policy = TrimmingPolicy.around(self.policy, self.outlier_rule)
        return Reader(data, self.attributes, progress, policy, self.checksums, self.reads)

    def problem(self, model: ModelOptions) -> Problem:
        """The optimisation problem of one model on these data."""
        validation.check_rows(
            model.K, int(self.checksums.counts.sum()), "rows without missing values"
        )
        fairness, lam = Fairness.none(), np.inf
        if model.strength > 0 and self.tss > 0:
            moments, bands = self.attribute_moments, None
            if model.max_leak and self.grouping and self.grouping.has_bands:
                moments, bands = self._banded_moments(), self.grouping
            design = moments.design(balanced=not model.paper_scale)
            if self.predictions is not None:
                design = predicted_design(design, self.predictions)
            fairness = Fairness(design, self.predictor, bands)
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

    def _banded_moments(self) -> AttributeMoments:
        """The attributes' moments with each continuous one in bands.

        A shift by its value would write that value into S within a band.
        """
        assert self.grouping is not None
        assert self.group_sizes is not None
        groups = tuple(self.grouping.by_attribute(self.group_sizes[0]))
        none = Moments(*np.zeros((4, 0)))
        return AttributeMoments(self.grouping.levels, self.attribute_moments.weight, groups, none)


def prepare(reader: Reader, options: DataOptions, models: Sequence[ModelOptions]) -> Prepared:
    """Read the attributes; X for its moments and the sample; and X again if anything needs those.

    `reader` knows no attributes yet. When the sample is all the rows, one read of X is all.
    If any rows are outliers, the first read is made again, since they are decided on its sample.
    """
    data, drop = reader.data, options.missing in DROPPING
    kinds = options.kinds([column.name for column in data.attributes])
    summary = summarise_attributes(data, kinds, drop=drop)
    validation.check_attributes(summary, models, blind=options.blind)
    check_bands(summary.attributes, options.bands)

    width = data.X.shape[1]
    if options.kernel:
        width = max(width, options.kernel.n_landmarks or _default_landmarks(summary.rows))
    budget = Budget.of(summary.rows, width, sum(each.levels for each in summary.attributes))
    bounded = any(model.max_leak for model in models)
    # With its rows' keys, the sample gets the same mixtures in an audit or a plot as in S.
    drawing = bounded or any(model.equalize == "auto" for model in models)
    data = with_candidate_keys(data) if drawing else data
    reader = replace(reader, data=data, attributes=summary.attributes)
    shared = data.provenance.one_hot if options.scale else []
    scaling = Scaling(options.standardize, data.feature_weights, shared)
    early = _early_scans(reader, scaling, budget, grouped=bounded)
    sampling = Sampling(summary, budget, options.seed, {} if options.trim else early)
    reader, drawn, masked = _first_read(reader, sampling, options)
    validation.check_statistics(data, drawn.statistics, summary.attributes, options.missing, masked)
    policy, levels, rule = reader.policy, drawn.statistics.attributes.levels, None
    usable, fair = None, any(model.strength > 0 for model in models)
    if fair and not (options.precomputed or options.keeps_copies):
        usable = weights_without_copies(drawn.weighted, summary.attributes, data.column_labels)
        scaling = scaling.weighted(usable)

    def space_of(columns: Moments) -> LinearSpace:
        space = scaling.space(columns, masked)
        return space.ignoring_gaps() if options.missing == "ignore" else space

    def without_outliers(reader: Reader, rule: OutlierRule) -> tuple[Reader, Drawn]:
        validation.check_outlier_name(data)
        reader = replace(reader, policy=TrimmingPolicy.around(policy, rule))
        counting = {"outliers": SumScan(OutlierCounts(levels)), **early}
        drawn = replace(sampling, others=counting, title="setting outliers aside").draw(reader)
        validation.check_statistics(
            data, drawn.statistics, summary.attributes, options.missing, masked
        )
        return reader, drawn

    if options.trim:
        K = max(model.K for model in models)
        rule = outlier_rule(drawn.weighted, space_of, K, options.trim, options.seed)
        reader, drawn = without_outliers(reader, rule)

    wild: list[np.ndarray] = []
    while True:  # again only after wild rows, which can hide milder ones
        statistics, random = drawn.statistics, drawn.statistics.sample
        complete = len(random) == statistics.rows
        source = MemoryReader(random, reader) if complete else reader
        inputs, predictor, grouping = space_of(statistics.columns), None, None
        found, scans = dict(drawn.others), dict[str, Scan[Any]]()
        if not complete:
            scans["far"] = farthest = FarthestRowsScan.beyond(inputs, random, budget.far)
            if "candidates" in found and (known := farthest.among(found["candidates"])):
                found["far"] = known
        if options.blind:
            standardised = Scaling(True, usable).space(statistics.columns, masked)
            predictor = Predictor.fit(standardised, levels, drawn.weighted)
            scans["predictions"] = MomentsScan(predictor, takes_sparse=True)
        # Each further band would make the cells coarser.
        rows = 0 if bounded else statistics.rows
        attributes = with_bands(summary.attributes, drawn.weighted, options.bands, rows)
        if bounded:
            grouping = grouping_of(attributes)
            scans["groups"] = SumScan(GroupSizes(grouping))
        if scans := {name: scan for name, scan in scans.items() if name not in found}:
            results = source.scan([*scans.values()], "scout", "finding the extreme rows")
            found |= zip(scans, results, strict=True)
        far = random.none() if complete else found["far"].rows.dense()
        searching = options.wild_rows and len(wild) < _WILD_ROUNDS
        if not (more := searching and wild_rule(statistics, drawn.probabilities, far, rule)):
            break
        rule, wild = more[0], [*wild, more[1]]
        reader, drawn = without_outliers(reader, rule)
    if not options.precomputed:
        validation.warn_of_wild_values(data, random, far, options)

    space: Space = inputs
    squares, captured = statistics.columns.squares * inputs.factor**2, None
    tss = float(squares[~statistics.columns.constant].sum())
    if options.kernel:
        space, tss, captured = _kernel_space(
            options, inputs, drawn.weighted, far, statistics, source
        )
    draws = None
    if drawing:
        draws, random = training_draws(data, random, options.seed)
    assert reader.checksums is not None
    return Prepared(
        attributes=attributes,
        policy=policy,
        checksums=reader.checksums,
        reads=reader.reads,
        n_rows=data.X.shape[0],
        n_weighted=statistics.rows,
        columns=statistics.columns,
        attribute_moments=statistics.attributes,
        budget=budget,
        random=random,
        probabilities=drawn.probabilities,
        far=far,
        space=space,
        tss=tss,
        captured=captured,
        predictor=predictor,
        predictions=found.get("predictions"),
        seed=options.seed,
        grouping=grouping,
        group_sizes=found.get("groups"),
        draws=draws,
        outlier_rule=rule,
        outlier_counts=found.get("outliers"),
        wild_entries=np.vstack(wild) if wild else None,
    )


def _early_scans(
    reader: Reader, scaling: Scaling, budget: Budget, *, grouped: bool
) -> dict[str, Scan[Any]]:
    """The scans that join the first read, so that a second one may not be needed."""
    candidates = FarCandidatesScan(scaling, budget.far)
    if not candidates.is_worthwhile(reader.data.edges[1]):
        return {}
    levels = tuple(each.levels for each in reader.attributes)
    if not (grouped and all(levels)):  # bands are cut only once there is a sample
        return {"candidates": candidates}
    grouping = Grouping(levels, (np.zeros(0),) * len(levels))
    return {"candidates": candidates, "groups": SumScan(GroupSizes(grouping))}


@dataclass(frozen=True, eq=False)
class Drawn:
    """What a read that drew a random sample found."""

    statistics: ColumnStatistics
    """The columns' moments, with the sample."""
    probabilities: np.ndarray
    """Each sampled row's probability of inclusion."""
    others: dict[str, Any]
    """The results of the other scans that shared the read, under their names."""

    @property
    def weighted(self) -> Rows:
        """The sample, with the weights by which it stands for all rows."""
        sample = self.statistics.sample
        return replace(sample, w=sample.w / self.probabilities)


@dataclass(frozen=True, eq=False)
class Sampling:
    """Draws the random sample and takes the columns' moments, in a read that serves `others`."""

    summary: AttributeSummary
    budget: Budget
    seed: int
    others: Mapping[str, Scan[Any]]
    stage: str = "survey"
    title: str = "checking the data"

    def draw(self, reader: Reader) -> Drawn:
        """Read once, and again if so many rows were dropped that the sample is too small."""
        return self.enlarged(self.once(reader), reader)

    def once(self, reader: Reader, factor: float = 1.0) -> Drawn:
        """One read, in which rows are drawn at `factor` times the rate that the budget gives."""
        sizes = factor * self.budget.random, factor * self.budget.per_group
        sampler = PoissonSampler.of(self.summary, *sizes, self.seed)
        scan = StatisticsScan(sampler, tuple(each.levels for each in self.summary.attributes))
        statistics, *results = reader.scan([scan, *self.others.values()], self.stage, self.title)
        columns = statistics.columns.without_rounding(reader.data.precision)
        statistics = replace(statistics, columns=columns, sample=statistics.sample.dense())
        found = dict(zip(self.others, results, strict=True))
        return Drawn(statistics, sampler.probabilities(statistics.sample), found)

    def enlarged(self, drawn: Drawn, reader: Reader) -> Drawn:
        """`drawn`, or a new draw if its sample has under half the rows that it should."""
        size, rows = len(drawn.statistics.sample), drawn.statistics.rows
        if size >= max(1, min(rows, self.budget.random) // 2):
            return drawn
        factor = self.summary.rows / max(1, rows) * (1 if size else 10)
        again = replace(self, others={}, title="drawing a larger sample").once(reader, factor)
        return replace(again, others=drawn.others)


def _first_read(
    reader: Reader, sampling: Sampling, options: DataOptions
) -> tuple[Reader, Drawn, np.ndarray]:
    """Draw the sample, and find a grid's columns that never have a value, which are masked.

    Return the reader for later reads, the draw, and the mask, of shape (d,).
    """
    n, d = reader.data.X.shape
    policy = MissingPolicy(options.missing in DROPPING, keep_gaps=options.missing == "ignore")
    if not reader.data.mask_empty_columns:
        reader = replace(reader, policy=policy)
        return reader, sampling.draw(reader), np.zeros(d, bool)

    # Until the mask is known, a gap cannot drop a row.
    unknown = None if policy.keep_gaps else np.ones(d, bool)
    reader = replace(reader, policy=replace(policy, masked=unknown))
    drawn = sampling.once(reader)
    assert reader.checksums is not None
    absent, first_infinite = drawn.statistics.columns.absent, drawn.statistics.first_bad[1]
    masked = (absent == reader.checksums.counts.sum()) & (first_infinite > n)
    reader = replace(reader, policy=replace(policy, masked=masked))
    if options.missing == "drop" and absent[~masked].any():
        drawn = sampling.once(reader)
    return reader, sampling.enlarged(drawn, reader), masked


def _default_landmarks(n: int) -> int:
    """The number of landmarks for `n` rows, if the user gives none."""
    return n if n <= _EXACT_ROWS else _LANDMARKS


def _kernel_space(
    options: DataOptions,
    inputs: LinearSpace,
    sample: Rows,
    far: Rows,
    statistics: ColumnStatistics,
    reader: Reader | MemoryReader,
) -> tuple[KernelSpace, float, float]:
    """Choose the landmarks, and centre the kernel with one read.

    Return the space, the kernel's total variance, and the share of it that the space holds. The
    total counts what the landmarks miss, so the error does too. The share is estimated on `sample`,
    whose weights stand for all rows; over all rows it would cost r² each.
    """
    assert options.kernel is not None
    function, count = options.kernel.function, options.kernel.n_landmarks
    centred = options.standardize or function in SHIFT_FREE
    seen = kernel_inputs(inputs, centred, sample.X)
    kernel = Kernel.of(function, options.kernel.params, seen, sample.w)
    chosen = rows = Rows.join([sample, far[~np.isin(far.ids, sample.ids)]])
    count = count or (len(rows) if function == PRECOMPUTED else _default_landmarks(statistics.rows))
    if count < len(rows):
        chosen = rows[_landmark_rows(rows, inputs, statistics, count, options.seed)]

    if function == PRECOMPUTED:
        landmarks, basis = np.zeros((0, 0)), _precomputed_basis(rows, chosen)
    else:
        landmarks = kernel_inputs(inputs, centred, chosen.X)
        basis = inverse_root(kernel(landmarks, landmarks))
    space = KernelSpace(np.zeros(len(basis)), inputs, centred, kernel, landmarks, basis)
    lost = _mean_missed(space, sample, chosen, complete=len(sample) == statistics.rows)

    [sums] = reader.scan([TraceScan(space)], "scout", "centring the kernel")
    weight = statistics.attributes.weight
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
    """The map, of shape (n, r), from a row of a precomputed matrix to the landmarks' span.

    Such a row is k(x, ·) for all rows, so the map is zero but at the landmarks.
    """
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
        sample = others[np.arange(0, len(others), -(-len(others) // _CAPTURE_ROWS))]
    lengths = space.diagonal(sample.X, sample.ids)
    missed = lengths - np.square(space.embed(sample.X)).sum(axis=1)
    if (missed < -0.01 * (np.abs(lengths) + np.abs(lengths).mean())).any():
        row = sample.ids[missed.argmin()]
        raise InputError(
            f"The kernel matrix is not positive semi-definite: row {row} is more similar to the "
            "landmarks than its similarity to itself allows."
        )
    return float(np.average(missed, weights=sample.w))


def _landmark_rows(
    rows: Rows, inputs: LinearSpace, statistics: ColumnStatistics, count: int, seed: int
) -> np.ndarray:
    """The positions in `rows` of `count` landmarks, among which every group has one."""
    groups = [
        np.flatnonzero(rows.z[:, u] == code)
        for u, levels in enumerate(statistics.attributes.levels)
        if levels
        for code in np.unique(rows.z[:, u])
    ]
    return choose_landmarks(inputs.embed(rows.X), groups, count, np.random.default_rng(seed))
