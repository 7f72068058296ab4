"""What the reads before the solver leave for each stage. `reads.prepare` makes those reads."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairaa_dask.fit import validation
from fairaa_dask.fit.options import Spec
from fairaa_dask.fit.preparation.outliers import FoundOutliers
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.data import Data
from fairaa_dask.numerics.feature_maps import FeatureMap, LinearMap
from fairaa_dask.numerics.mixing.draws import RowDraws
from fairaa_dask.numerics.mixing.grouping import Grouping
from fairaa_dask.numerics.model import Fairness, Predictor, predicted_design
from fairaa_dask.numerics.moments import AttributeMoments, Moments
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.reader import BlockChecksums, Reader, RowFilter
from fairaa_dask.passes.sketch import Sketch
from fairaa_dask.progress import Progress
from fairaa_dask.solvers.problem import Problem, parts_of
from fairaa_dask.solvers.sample import BaseSample, Budget
from fairaa_dask.solvers.sketched import ShortRows


@dataclass(frozen=True, eq=False)
class SurveyedSource:
    """What a later read needs to go on from the first ones."""

    attributes: tuple[Attribute, ...]
    row_filter: RowFilter
    checksums: BlockChecksums
    reads: int
    """The reads of X so far."""
    n_rows: int
    """The rows of the source, those that are dropped too."""

    @property
    def n_kept(self) -> int:
        """The rows that were not dropped."""
        return int(self.checksums.counts.sum())


@dataclass(frozen=True, eq=False)
class DataMoments:
    """The moments of the features and of the attributes, over all rows."""

    n_weighted: int
    """The rows that were kept and have weight."""
    columns: Moments
    attributes: AttributeMoments


@dataclass(frozen=True, eq=False)
class RandomSample:
    """The rows on the driver."""

    rows: Rows
    """The random sample, with the rows' own weights."""
    probabilities: np.ndarray
    """Each of those rows' probability of inclusion."""
    far: Rows
    """The rows farthest from the mean, unless the sample is all the rows."""
    budget: Budget
    seed: int
    sketch: Sketch | None = None
    """That of the rows, if they are too long for passes to bring many."""

    @property
    def weights(self) -> np.ndarray:
        """The weights with which `rows` stand for all rows."""
        return self.rows.w / self.probabilities

    @property
    def weighted(self) -> Rows:
        """The sample with those weights."""
        return replace(self.rows, w=self.weights)


@dataclass(frozen=True, eq=False)
class CoreInputs:
    """The space in which the solver measures the error, and what stands for Z in a blind model."""

    feature_map: FeatureMap
    tss: float
    captured: float | None
    """The share of a kernel's variance that the landmarks span."""
    predictor: Predictor | None
    """The prediction of the attributes from the features."""
    predictions: Moments | None
    """The moments of those predictions over all rows."""


@dataclass(frozen=True, eq=False)
class MixerInputs:
    """What the mixers need of the first reads, if any model's does."""

    grouping: Grouping | None = None
    """The crossed groups, for a mixer that counts them."""
    group_sizes: np.ndarray | None = None
    """Those groups' weights and rows, of shape (2, groups)."""
    draws: RowDraws | None = None
    """The source of the rows' random numbers."""

    def banded_moments(self, weight: float) -> AttributeMoments:
        """The moments of attributes of this total weight, with each continuous one in bands.

        A shift by its value would write that value into S within a band.
        """
        assert self.grouping is not None
        assert self.group_sizes is not None
        groups = tuple(self.grouping.by_attribute(self.group_sizes[0]))
        return AttributeMoments(self.grouping.levels, weight, groups, Moments(*np.zeros((4, 0))))


@dataclass(frozen=True, eq=False)
class Prepared:
    """All that is known about the data before any model is fitted. Models can share it."""

    source: SurveyedSource
    moments: DataMoments
    sample: RandomSample
    outliers: FoundOutliers
    core: CoreInputs
    mixer: MixerInputs

    @cached_property
    def base(self) -> BaseSample:
        """The sample that the solvers work on between passes."""
        sample, moments, feature_map = self.sample, self.moments, self.core.feature_map
        observed = moments.attributes.design(balanced=True)
        # `short` has the far rows too, and joining them to long rows would copy those.
        far = sample.far.none() if sample.sketch else sample.far
        base = BaseSample.of(
            sample.rows, sample.probabilities, far, feature_map, observed, moments.n_weighted
        )
        if isinstance(feature_map, LinearMap) and not sample.sketch:
            return base.calibrated(moments.columns.squares * feature_map.factor**2)
        return base

    @cached_property
    def short(self) -> ShortRows | None:
        """What stands for rows that are too long for `base` to hold many."""
        sample = self.sample
        return ShortRows.of(self.base, sample.far, sample.sketch) if sample.sketch else None

    def reader(self, data: Data, progress: Progress) -> Reader:
        """A reader that goes on from these reads, and checks that `data` have not changed."""
        source = self.source
        row_filter = self.outliers.filtering(source.row_filter)
        return Reader(data, source.attributes, progress, row_filter, source.checksums, source.reads)

    def problem(self, spec: Spec) -> Problem:
        """The optimisation problem of one model on these data."""
        core, init = spec.core, spec.core.init
        validation.check_rows(core, self.source.n_kept, "rows without missing values")
        fairness, lam = self._fairness(spec)
        parts = parts_of(self.source.checksums.counts, self.base.shape[1], len(self.base.rows))
        hides = bool(fairness.design.levels) and spec.mixer.equalize == "auto"
        parts = parts if hides and not (self.base.complete or self.sample.sketch) else ()
        return Problem(
            K=core.K,
            base=self.base,
            budget=self.sample.budget,
            n_rows=self.source.n_rows,
            tss=self.core.tss,
            fairness=fairness,
            lam=lam,
            init=self.core.feature_map.embed(init) if isinstance(init, np.ndarray) else init,
            n_init=core.n_init,
            max_iter=core.max_iter,
            tol=core.tol,
            seed=self.sample.seed,
            parts=parts,
            scored_later=bool(parts),
            short=self.short,
        )

    def _fairness(self, spec: Spec) -> tuple[Fairness, float]:
        """The Z of one model, and its λ."""
        core, tss = spec.core, self.core.tss
        if not (core.strength > 0 and tss > 0):
            return Fairness.none(), np.inf
        moments, grouping, bands = self.moments.attributes, self.mixer.grouping, None
        if spec.mixer.counts_groups and grouping and grouping.has_bands:
            moments, bands = self.mixer.banded_moments(moments.weight), grouping
        design = moments.design(balanced=not core.paper_scale)
        if self.core.predictions is not None:
            design = predicted_design(design, self.core.predictions)
        lam = core.strength * (1.0 if core.paper_scale else tss / design.weight**2)
        return Fairness(design, self.core.predictor, bands), lam
