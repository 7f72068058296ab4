"""The step of a fit that follows `equalize="auto"`: from the model at ZS = 0 to one with a mixer.

The mixer is learnt from the sample if that has enough of every group, and otherwise from rows that
one read gathers. Unless those are all the rows, the final mixtures are summed by one more read,
or by the read that writes them.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairaa_dask.classifiers import one_thread
from fairaa_dask.errors import DataWarning
from fairaa_dask.fit.mixing import Scoring
from fairaa_dask.fit.mixing.residuals import is_coarse, with_exact_errors
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.result import Fitted
from fairaa_dask.inputs.attributes.bands import grouping_of
from fairaa_dask.mixers.choosing import choose
from fairaa_dask.mixers.measuring import measure, read_among
from fairaa_dask.mixers.population import GATHER_STREAM, CoordinateScan, Population
from fairaa_dask.mixers.read_back import Question, Trial, questions
from fairaa_dask.mixers.simplex import EqualMeans
from fairaa_dask.mixers.sums import MixtureSumsScan
from fairaa_dask.mixers.ties import ties_in
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.reader import MemoryReader, Reader
from fairaa_dask.passes.statistics import PoissonSampler
from fairaa_dask.records.hiding import Reading

_GATHERED_ROWS = 100_000
"""About the most rows to gather. Half are spread evenly over the groups."""
_GROUP_ROWS = 10_000
"""With so many rows of every group in the sample, more would not be worth a read."""
_FEW_OUTLIERS = 0.002
"""The sample lacks the outliers, so it will not do if they are over this share of the rows."""
_EVERY_ROW = PoissonSampler(0, 1.0, 0.0, ())


def hide(
    fits: Sequence[Fitted], prepared: Prepared, reader: Reader, scoring: Scoring
) -> list[Fitted]:
    """Give each model at ZS = 0 its mixer. They share any reads."""
    hider, tss = _Hider(prepared), prepared.core.tss
    complete = len(hider.sample) == prepared.moments.n_weighted
    if scoring is Scoring.ON_THE_SAMPLE or (complete and not _has_many_outliers(prepared)):
        mixed = [hider.corrected(hider.learn(each)[0], hider.sample) for each in fits]
        return with_exact_errors(mixed, tss, MemoryReader(hider.sample, reader))
    if _sample_suffices(prepared):
        mixed = [hider.learn(each)[0] for each in fits]
    else:
        mixed = _learnt_from_gathered(fits, prepared, hider, reader)
    if scoring is Scoring.AS_S_IS_WRITTEN and not any(is_coarse(each, tss) for each in mixed):
        return mixed
    return with_exact_errors(_scored(mixed, prepared, reader), tss, reader)


def _learnt_from_gathered(
    fits: Sequence[Fitted], prepared: Prepared, hider: "_Hider", reader: Reader
) -> list[Fitted]:
    """Learn the mixers from rows that one read gathers. If those are all, they give the sums."""
    scans = [hider.scan(each.model, _gatherer(prepared)) for each in fits]
    gathered = reader.scan(scans, "mixer", "gathering rows to hide the attribute")
    learnt = [
        hider.learn(replace(each, reads=reader.reads), rows)
        for each, rows in zip(fits, gathered, strict=True)
    ]
    has_all = prepared.moments.n_weighted <= _GATHERED_ROWS and not hider.has_gaps
    if has_all and not any(each.unscored for each in fits):
        return [hider.corrected(each, found.rows, found.model) for each, found in learnt]
    return [each for each, _ in learnt]


def _scored(fits: list[Fitted], prepared: Prepared, reader: Reader) -> list[Fitted]:
    """Give the fits the sums of their final mixtures. One read serves all that lack them."""
    fits, tss = list(fits), prepared.core.tss
    if unscored := [i for i, each in enumerate(fits) if each.unscored]:
        summing = [MixtureSumsScan(fits[i].model, prepared.base.observed) for i in unscored]
        for i, found in zip(unscored, reader.scan(summing, "mixer", "scoring"), strict=True):
            rss = found.sums.rss(tss, fits[i].model.A)
            fits[i] = replace(fits[i], reads=reader.reads).with_sums(rss, found.sums, tss)
    return fits


def _has_many_outliers(prepared: Prepared) -> bool:
    counts = prepared.outliers.counts
    return counts is not None and bool(counts[0, 0] > _FEW_OUTLIERS * counts[1, 0])


def _sample_suffices(prepared: Prepared) -> bool:
    """Whether the sample has so many rows of every group that gathering more would gain little."""
    counts = [
        np.bincount(z.astype(np.intp), minlength=attribute.levels).min()
        if attribute.groups
        else len(z) / 2
        for attribute, z in zip(prepared.source.attributes, prepared.sample.rows.z.T, strict=True)
    ]
    return min(counts) >= _GROUP_ROWS and not _has_many_outliers(prepared)


def _gatherer(prepared: Prepared) -> PoissonSampler:
    """Draws all the rows, or about `_GATHERED_ROWS` with many of each small group."""
    if (n := prepared.moments.n_weighted) <= _GATHERED_ROWS:
        return _EVERY_ROW
    per_group = _GATHERED_ROWS / 2 / max(1, sum(each.levels for each in prepared.source.attributes))
    floors = tuple(
        per_group
        / np.bincount(z.astype(np.intp), 1 / prepared.sample.probabilities, each.levels).clip(1)
        if each.groups
        else np.zeros(0)
        for each, z in zip(prepared.source.attributes, prepared.sample.rows.z.T, strict=True)
    )
    third, weight = _GATHERED_ROWS / 3, prepared.moments.attributes.weight
    return PoissonSampler(prepared.sample.seed ^ GATHER_STREAM, third / n, third / weight, floors)


class _Hider:
    """Learns and measures mixers for models of one data set."""

    def __init__(self, prepared: Prepared) -> None:
        assert prepared.mixer.draws is not None
        self._prepared, self._draws = prepared, prepared.mixer.draws
        self._grouping = grouping_of(prepared.source.attributes)
        self.sample = replace(prepared.sample.weighted, trimmed=None)
        self._people = self._draws.keys(self.sample)
        self._on_X: dict[tuple[str, bytes], Reading | None] = {}
        masked = np.isnan(prepared.core.feature_map.linear.centre)
        self.has_gaps = (
            prepared.core.feature_map.linear.ignores_gaps
            and prepared.moments.columns.absent[~masked].any()
        )

    def scan(self, model: Model, sampler: PoissonSampler) -> CoordinateScan:
        return CoordinateScan(model, self._draws, sampler)

    def learn(self, fitted: Fitted, gathered: Rows | None = None) -> tuple[Fitted, Population]:
        """The fit with a mixer for the `gathered` rows, or for the sample. Its sums are the old."""
        prepared, scan = self._prepared, self.scan(fitted.model, _EVERY_ROW)
        sample = scan.over(self.sample)
        rows = sample if gathered is None else gathered
        population = Population.of(scan, rows, self._grouping, prepared.sample.seed)
        asked = list(questions(prepared.source.attributes, rows.z, population.weights))
        ties = ties_in(self.sample, sample.X, self._people)
        with one_thread():
            fit = choose(population, asked, ties, gaps=bool(self.has_gaps))
            mixer = fit(population)
            hiding = measure(
                fit, mixer, population, prepared.source.attributes, asked, self._read_from_X
            )
        for failure in hiding.failures[:1]:
            warnings.warn(
                f"The fit of {len(fitted.model.A)} archetypes did not hide {failure.name}, "
                f"which is read back at {failure}. Use more rows, fewer archetypes or `max_leak`.",
                DataWarning,
                stacklevel=2,
            )
        model, unscored = (
            replace(fitted.model, mixer=mixer),
            fitted.unscored or mixer != EqualMeans(),
        )
        return replace(fitted, model=model, hiding=hiding, unscored=unscored), population

    def _read_from_X(self, question: Question, tested: np.ndarray) -> Reading | None:
        if (key := (question.name, tested.tobytes())) not in self._on_X:
            trial = Trial.of(self.sample.X, self.sample, self._people, self._prepared.sample.seed)
            self._on_X[key] = read_among(question, [trial], tested)
        return self._on_X[key]

    def corrected(self, fitted: Fitted, rows: Rows, model: Model | None = None) -> Fitted:
        """Add to the fit's sums what its mixer changes on `rows`, which stand for all the rows.

        `model` is the one for these rows, if they are coordinates and not the fit's features.
        """
        model, observed = model or fitted.model, self._prepared.base.observed
        before, after = (
            MixtureSumsScan(replace(model, mixer=mixer), observed).over(rows).sums
            for mixer in (EqualMeans(), fitted.model.mixer)
        )
        rss = fitted.rss + (after.rss(0.0, model.A) - before.rss(0.0, model.A))
        old = fitted.solution.sums
        group_sums = old.group_sums + (after.group_sums - before.group_sums)
        sums = replace(old, P=old.P + (after.P - before.P), group_sums=group_sums)
        return fitted.with_sums(rss, sums, self._prepared.core.tss)
