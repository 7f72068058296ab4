"""The reads that come before the solver, and what they leave for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairaa_dask.estimators import validation
from fairaa_dask.estimators.kernel_space import default_landmarks, kernel_space
from fairaa_dask.estimators.options import DataOptions, ModelOptions
from fairaa_dask.io.attributes import Attribute
from fairaa_dask.io.data import Data
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.landmarks import PRECOMPUTED
from fairaa_dask.numerics.model import Fairness
from fairaa_dask.numerics.moments import AttributeMoments, Moments, squared_lengths
from fairaa_dask.numerics.predictor import Predictor, predicted_design
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.spaces import LinearSpace, Space
from fairaa_dask.passes.census import Census, take_census
from fairaa_dask.passes.reader import Marks, MemoryReader, Reader, Scan
from fairaa_dask.passes.scouting import FarScan, MomentsScan
from fairaa_dask.passes.screen import Screen
from fairaa_dask.passes.survey import Lottery, Survey, SurveyScan
from fairaa_dask.progress import Progress
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Base, Budget


@dataclass(frozen=True, eq=False)
class Prepared:
    """All that is known about the data before any model is fitted. Models can share it."""

    attributes: tuple[Attribute, ...]
    screen: Screen
    marks: Marks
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
    chances: np.ndarray
    far: Rows
    space: Space
    tss: float
    captured: float | None
    """The share of a kernel's variance that the landmarks span."""
    predictor: Predictor | None
    predictions: Moments | None
    seed: int

    @cached_property
    def base(self) -> Base:
        observed = self.attribute_moments.design(balanced=True)
        base = Base.of(self.random, self.chances, self.far, self.space, observed, self.n_weighted)
        if isinstance(self.space, LinearSpace):
            return base.calibrated(self.columns.squares * self.space.factor**2)
        return base

    @property
    def estimated_weights(self) -> np.ndarray:
        """The weights with which `random` stands for all rows."""
        return self.random.w / self.chances

    def reader(self, data: Data, progress: Progress) -> Reader:
        return Reader(data, self.attributes, progress, self.screen, self.marks, self.reads)

    def problem(self, model: ModelOptions) -> Problem:
        validation.check_rows(model.K, int(self.marks.counts.sum()), "rows without missing values")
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
    census = take_census(data, kinds, drop=options.missing == "drop")
    validation.check_total_weight(census.weight)
    for attribute, rows in zip(census.attributes, census.group_rows, strict=True):
        validation.check_groups(attribute, rows)
    for model in models:
        if model.strength > 0:
            validation.check_hessian(census.attributes, model.K, blind=options.blind)

    width = data.X.shape[1]
    if options.kernel:
        width = max(width, options.kernel.n_landmarks or default_landmarks(census.rows))
    budget = Budget.of(census.rows, width, sum(attribute.levels for attribute in census.attributes))
    reader = new_reader(data, census.attributes, progress, reads=reads)
    survey, lottery, masked = _survey(reader, census, budget, options)
    validation.check_survey(data, survey, census.attributes, options.missing, masked)

    random, chances = survey.sample, lottery.chances(survey.sample)
    estimate, complete = replace(random, w=random.w / chances), len(random) == survey.rows
    inputs = _linear_space(survey.columns, masked, options.standardize, data.feature_weights)

    def read(*scans: Scan, title: str) -> list:
        return (MemoryReader(random, reader) if complete else reader).scan(scans, "scout", title)

    scans: list[Scan] = [] if complete else [_far_scan(inputs, random, budget.far)]
    predictor = None
    if options.blind:
        standardised = _linear_space(survey.columns, masked, True, None)
        predictor = Predictor.fit(standardised, survey.attributes.levels, estimate)
        scans.append(MomentsScan(predictor))
    found = read(*scans, title="finding the extreme rows") if scans else []
    far = random.none() if complete else found[0].rows

    if not (options.kernel and options.kernel.function == PRECOMPUTED):
        validation.warn_of_wild_values(data, random, far)
    space: Space = inputs
    tss, captured = (
        float((survey.columns.squares * inputs.factor**2)[~survey.columns.constant].sum()),
        None,
    )
    if options.kernel:
        space, tss, captured = kernel_space(
            options,
            inputs,
            estimate,
            far,
            survey,
            lambda scan: read(scan, title="centring the kernel")[0],
        )
    assert reader.marks is not None
    return Prepared(
        attributes=census.attributes,
        screen=reader.screen,
        marks=reader.marks,
        reads=reader.reads,
        n_rows=data.X.shape[0],
        n_weighted=survey.rows,
        columns=survey.columns,
        attribute_moments=survey.attributes,
        budget=budget,
        random=random,
        chances=chances,
        far=far,
        space=space,
        tss=tss,
        captured=captured,
        predictor=predictor,
        predictions=found[-1] if predictor else None,
        seed=options.seed,
    )


def _survey(
    reader: Reader, census: Census, budget: Budget, options: DataOptions
) -> tuple[Survey, Lottery, np.ndarray]:
    """The first read, with the lottery that drew its sample and the columns that are masked.

    It is repeated only when dropping rows depends on the mask, or leaves too small a sample.
    """
    data, drop = reader.data, options.missing == "drop"
    levels = tuple(attribute.levels for attribute in census.attributes)

    def read(boost: float = 1.0) -> tuple[Survey, Lottery]:
        lottery = Lottery.of(census, boost * budget.random, boost * budget.per_group, options.seed)
        return reader.scan([SurveyScan(lottery, levels)], "survey", "checking the data")[0], lottery

    masked = np.zeros(data.X.shape[1], bool)
    # Until the mask is known, only a missing attribute can drop a row.
    reader.screen = Screen(drop, ~masked if data.mask_empty_columns else None)
    survey, lottery = read()
    assert reader.marks is not None
    if data.mask_empty_columns:
        masked = survey.columns.absent == reader.marks.counts.sum()
        masked &= survey.first_bad[1] > data.X.shape[0]
        reader.screen = Screen(drop, masked)
        if drop and survey.columns.absent[~masked].any():
            survey, lottery = read()
    if len(survey.sample) < min(survey.rows, budget.random) // 2 or not len(survey.sample):
        survey, lottery = read(
            census.rows / max(1, survey.rows) * (1 + 9 * (not len(survey.sample)))
        )
    return survey, lottery, masked


def _linear_space(
    columns: Moments, masked: np.ndarray, standardize: bool, feature_weights: np.ndarray | None
) -> LinearSpace:
    factor = np.ones(len(masked))
    if standardize:
        factor = np.where(columns.constant, 1.0, reciprocal(np.sqrt(columns.variance)))
    if feature_weights is not None:
        factor *= np.sqrt(feature_weights)
    return LinearSpace(np.where(masked, np.nan, columns.mean), factor)


def _far_scan(space: LinearSpace, sample: Rows, size: int) -> FarScan:
    """No row nearer than the sample's own `size`-th farthest can be among the farthest of all."""
    lengths = np.sort(squared_lengths(sample.X, space.centre, space.factor))
    return FarScan(space, size, lengths[-size] if len(lengths) >= size else 0.0)
