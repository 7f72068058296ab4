"""The reads that come before the solver."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairaa_dask.fit import validation
from fairaa_dask.fit.mixing.draws import training_draws, with_candidate_keys
from fairaa_dask.fit.options import DROPPING, Spec
from fairaa_dask.fit.placement import placement_of
from fairaa_dask.fit.preparation import (
    CoreInputs,
    DataMoments,
    MixerInputs,
    Prepared,
    RandomSample,
    SurveyedSource,
)
from fairaa_dask.fit.preparation.landmarks import default_landmarks, kernel_map
from fairaa_dask.fit.preparation.outliers import OutlierSearch
from fairaa_dask.fit.preparation.sampling import Drawn, Sampling, budget_for, first_read
from fairaa_dask.fit.preparation.suspect_codes import warn_of_suspect_codes
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.attributes.bands import check_bands, grouping_of, with_bands
from fairaa_dask.inputs.attributes.kinds import kinds_of
from fairaa_dask.inputs.attributes.recodings import weights_without_copies
from fairaa_dask.mixers.cells.gathering import GroupSizes
from fairaa_dask.numerics.feature_maps import FeatureMap, LinearMap, Scaling
from fairaa_dask.numerics.mixing.grouping import Grouping
from fairaa_dask.numerics.model import Predictor
from fairaa_dask.numerics.moments import Moments
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.attributes import summarise_attributes
from fairaa_dask.passes.farthest import FarCandidatesScan, FarthestRowsScan
from fairaa_dask.passes.reader import MemoryReader, Reader, Scan
from fairaa_dask.passes.sketch import Sketch, SketchScan
from fairaa_dask.passes.statistics import MomentsScan
from fairaa_dask.passes.sums import SumScan
from fairaa_dask.solvers import few_pass
from fairaa_dask.solvers.sample import BaseSample, Budget

_SKETCHED_ROWS = 2**16
"""Of more long rows, about so many are sketched, which bounds the driver's memory and time."""


def prepare(reader: Reader, specs: Sequence[Spec], seed: int) -> Prepared:
    """Read the attributes; X for its moments and the sample; and X again if anything needs those.

    `reader` knows no attributes yet. When the sample is all the rows, one read of X is all.
    If any rows are outliers, the first read is made again, since they are decided on its sample.
    """
    survey = _Survey(reader, specs, seed)
    largest = max((spec.core for spec in specs), key=lambda core: core.K)
    outliers = OutlierSearch(largest, survey.reader.row_filter, survey.sampling)
    if outliers.trims(survey.drawn, reader.data, survey.feature_map_of):
        survey.adopt(*outliers.draw_again(survey.reader))
    survey.scout()
    while outliers.finds_wild_rows(survey.drawn, survey.far):  # wild rows can hide milder ones
        survey.adopt(*outliers.draw_again(survey.reader))
        survey.scout()
    survey.warn_of_codes()

    core, (mixer, rows) = survey.for_core(), survey.for_mixer()
    reader, drawn, statistics = survey.reader, survey.drawn, survey.drawn.statistics
    assert reader.checksums is not None
    n_rows = reader.data.X.shape[0]
    return Prepared(
        SurveyedSource(
            survey.attributes, outliers.row_filter, reader.checksums, reader.reads, n_rows
        ),
        DataMoments(statistics.rows, statistics.columns, statistics.attributes),
        RandomSample(
            rows, drawn.probabilities, survey.far, survey.sampling.budget, seed, survey.sketch
        ),
        outliers.found,
        core,
        mixer,
    )


class _Survey:
    """What is known of the data so far. Making one reads the attributes, and X for a sample."""

    reader: Reader
    drawn: Drawn
    far: Rows
    attributes: tuple[Attribute, ...]
    """With the bands of the continuous ones. Like `far`, it is known after `scout`."""

    def __init__(self, reader: Reader, specs: Sequence[Spec], seed: int) -> None:
        self._spec, self._K = specs[0], max(spec.core.K for spec in specs)
        encoder, core, data = self._spec.encoder, self._spec.core, reader.data
        self._counts_groups = any(spec.mixer.counts_groups for spec in specs)
        self._is_random = any(spec.mixer.is_random for spec in specs)

        given, names = encoder.sensitive_kind, [column.name for column in data.attributes]
        kinds = kinds_of(given, names, infers=encoder.infers)
        summary = summarise_attributes(data, kinds, drop=encoder.missing in DROPPING)
        validation.check_attributes(summary, specs)
        check_bands(summary.attributes, encoder.bands)
        # With its rows' keys, the sample gets the same mixtures in an audit or a plot as in S.
        data = with_candidate_keys(data) if self._is_random else data
        reader = replace(reader, data=data, attributes=summary.attributes)

        width = data.X.shape[1]
        if core.kernel:
            width = max(width, core.kernel.n_landmarks or default_landmarks(summary.rows))
        budget = budget_for(summary, width)
        shared = data.provenance.one_hot if encoder.scale else []
        self._scaling = Scaling(encoder.scaled, data.feature_weights, shared)
        self.sampling = Sampling(summary, budget, seed, self._early_scans(reader, budget))
        first = replace(self.sampling, others={}) if core.sets_share_aside else self.sampling
        reader, drawn, self._masked = first_read(reader, first, encoder.missing)
        self.adopt(reader, drawn)

        self._usable: np.ndarray | None = None
        if (
            any(spec.core.strength > 0 for spec in specs)
            and encoder.infers
            and not core.precomputed
        ):
            labels = data.column_labels
            self._usable = weights_without_copies(drawn.weighted, summary.attributes, labels)
            self._scaling = self._scaling.weighted(self._usable)

    def _early_scans(self, reader: Reader, budget: Budget) -> dict[str, Scan[Any]]:
        """The scans that join the first read, so that a second one may not be needed."""
        candidates = FarCandidatesScan(self._scaling, budget.far)
        if not candidates.is_worthwhile(reader.data.edges[1]):
            return {}
        levels = tuple(each.levels for each in reader.attributes)
        if not (self._counts_groups and all(levels)):  # bands are cut only once there is a sample
            return {"candidates": candidates}
        grouping = Grouping(levels, (np.zeros(0),) * len(levels))
        return {"candidates": candidates, "groups": SumScan(GroupSizes(grouping))}

    def adopt(self, reader: Reader, drawn: Drawn) -> None:
        """Go on with this reader and its sample, unless that read found the data unusable."""
        missing, attributes = self._spec.encoder.missing, reader.attributes
        validation.check_statistics(
            reader.data, drawn.statistics, attributes, missing, self._masked
        )
        self.reader, self.drawn = reader, drawn

    def feature_map_of(self, columns: Moments) -> LinearMap:
        """The scaled and centred columns, given their moments."""
        feature_map = self._scaling.feature_map(columns, self._masked)
        return (
            feature_map.ignoring_gaps() if self._spec.encoder.missing == "ignore" else feature_map
        )

    @property
    def _complete(self) -> bool:
        return len(self.drawn.statistics.sample) == self.drawn.statistics.rows

    @property
    def _source(self) -> Reader | MemoryReader:
        sample = self.drawn.statistics.sample
        return MemoryReader(sample, self.reader) if self._complete else self.reader

    def scout(self) -> None:
        """Find what needs the sample and all rows, in one read unless the first one gave it."""
        drawn, statistics, sample = self.drawn, self.drawn.statistics, self.drawn.statistics.sample
        found, scans = dict(drawn.others), dict[str, Scan[Any]]()
        if not self._complete:
            inputs, count = self.feature_map_of(statistics.columns), self.sampling.budget.far
            scans["far"] = farthest = FarthestRowsScan.beyond(inputs, sample, count)
            if "candidates" in found and (known := farthest.among(found["candidates"])):
                found["far"] = known
            if sketching := self._sketching():
                scans["sketch"] = sketching
        self._predictor: Predictor | None = None
        if self._spec.core.blind:
            inputs = Scaling(True, self._usable).feature_map(statistics.columns, self._masked)
            self._predictor = Predictor.fit(inputs, statistics.attributes.levels, drawn.weighted)
            scans["predictions"] = MomentsScan(self._predictor, takes_sparse=True)
        # Each further band would make a mixer's cells coarser.
        rows, bands = 0 if self._counts_groups else statistics.rows, self._spec.encoder.bands
        self.attributes = with_bands(self.reader.attributes, drawn.weighted, bands, rows)
        self._grouping = grouping_of(self.attributes) if self._counts_groups else None
        if self._grouping:
            scans["groups"] = SumScan(GroupSizes(self._grouping))
        if scans := {name: scan for name, scan in scans.items() if name not in found}:
            results = self._source.scan([*scans.values()], "scout", "finding the extreme rows")
            found |= zip(scans, results, strict=True)
        self._found, self.far = (
            found,
            sample.none() if self._complete else found["far"].rows.dense(),
        )

    def _sketching(self) -> SketchScan | None:
        """The scan that sketches the rows, if they are too long for passes to bring many."""
        core, statistics = self._spec.core, self.drawn.statistics
        if core.kernel or core.blind or placement_of(core).solver(core) is not few_pass:
            return None
        sample, observed = statistics.sample, statistics.attributes.design(balanced=True)
        inputs, n, K = self._inputs(), statistics.rows, self._K
        base = BaseSample.of(sample, self.drawn.probabilities, sample.none(), inputs, observed, n)
        if not (self.sampling.budget.is_tight(K) and base.is_wide(K) and base.size_share == 1):
            return None
        share = min(1.0, _SKETCHED_ROWS / n)
        return SketchScan(inputs, base.axes(K), share, self.sampling.seed, sample.ids)

    @property
    def sketch(self) -> Sketch | None:
        return self._found.get("sketch")

    def _inputs(self) -> LinearMap:
        """The scaled and centred columns. If they have no gaps, no read need look for any."""
        columns = self.drawn.statistics.columns
        inputs = self.feature_map_of(columns)
        return (
            inputs if columns.absent[~self._masked].any() else replace(inputs, ignores_gaps=False)
        )

    def warn_of_codes(self) -> None:
        """Warn of values that look like "no data". Any that sways the fit is among these rows."""
        if not (core := self._spec.core).precomputed:
            refuses_gaps = self._spec.encoder.missing == "error"
            for_gaps = ("mean" if core.kernel else "ignore") if refuses_gaps else None
            X = self.drawn.statistics.sample.X
            warn_of_suspect_codes(self.reader.data, X, self.far.X, for_gaps)

    def for_core(self) -> CoreInputs:
        """Return what the solver needs. A kernel's space takes one more read."""
        statistics, seed = self.drawn.statistics, self.sampling.seed
        inputs, captured = self._inputs(), None
        feature_map: FeatureMap = inputs
        squares = statistics.columns.squares * inputs.factor**2
        tss = float(squares[~statistics.columns.constant].sum())
        if self._spec.core.kernel:
            feature_map, tss, captured = kernel_map(
                self._spec, seed, inputs, self.drawn.weighted, self.far, statistics, self._source
            )
        return CoreInputs(
            feature_map, tss, captured, self._predictor, self._found.get("predictions")
        )

    def for_mixer(self) -> tuple[MixerInputs, Rows]:
        """Return what the mixers need, and the sample with the keys of their random numbers."""
        draws, sample = None, self.drawn.statistics.sample
        if self._is_random:
            draws, sample = training_draws(self.reader.data, sample, self.sampling.seed)
        return MixerInputs(self._grouping, self._found.get("groups"), draws), sample
