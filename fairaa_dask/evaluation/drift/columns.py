"""The checks of single columns: their values, their gaps, and labels that the fit did not see."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairaa_dask.evaluation.drift.comparison import Comparison, Contrast, against, edge_text
from fairaa_dask.evaluation.drift.findings import Compared, DriftCheck, Topic
from fairaa_dask.evaluation.drift.testing import LEVEL, SampleSizes, changed_means, changed_shares
from fairaa_dask.fit.descriptions.numbers import decimals_for, decimals_of, pair_texts
from fairaa_dask.fit.reference import Distribution
from fairaa_dask.inputs.encoder import Categorical, unlogged
from fairaa_dask.numerics.design import reciprocal

LISTED = 256
"""Of very many columns, so many get a check of their own, besides those with a distribution."""
_OTHER_UNIT = 1.5
"""Values that are so many times as large or as small, and otherwise alike, suggest another unit."""
_ALIKE = 0.2
"""They are alike if their means, in their own standard deviations, differ by no more."""


@dataclass(frozen=True, eq=False)
class ColumnChecks(Comparison):
    """Compares the columns. A categorical one is a block of one-hot features."""

    def checks(self) -> Iterator[DriftCheck]:
        """Yield a check of each column's values, and of its gaps and new labels if it has any."""
        level = LEVEL / 2 / max(1, len(self._distributions) + len(self._categorical))
        shifted = self._shifted
        ranked = self._numeric[np.argsort(~shifted[self._numeric], kind="stable")]
        listed = ranked[: LISTED if len(ranked) <= LISTED else min(LISTED, shifted.sum())]
        for j in sorted({*self._distributions, *listed.tolist()}):
            if self.new.columns.weight[j]:
                yield self._values(j, level)
        for column, block in self._categorical:
            if self.new.columns.weight[block.start]:
                yield self._labels(column, block, level)
        yield from self._unseen_labels()
        yield from self._gaps()

    def notes(self) -> Iterator[str]:
        """Say which columns were compared less closely, or are not listed."""
        others = len(self._numeric) - len(self._distributions)
        if self._distributions and others:
            by = "their gaps" if self.trimmed else "their means and their gaps"
            yield f"Of {len(self._numeric):,} numeric columns, {others:,} are judged only by {by}."
        if (count := int(self._shifted.sum())) > LISTED:
            yield f"The means of {count:,} columns have changed, and not all are listed."

    @cached_property
    def _categorical(self) -> list[tuple[Categorical, slice]]:
        encoder = self.result.provenance.encoder
        return list(zip(encoder.categorical, encoder.one_hot, strict=True)) if encoder else []

    @cached_property
    def _numeric(self) -> np.ndarray:
        """The features that are neither one-hot nor masked."""
        chosen = ~np.isnan(self._means[0])
        for _, block in self._categorical:
            chosen[block] = False
        return np.flatnonzero(chosen)

    @cached_property
    def _distributions(self) -> dict[int, Distribution]:
        return dict(zip(self.reference.columns, self.reference.values, strict=True))

    @cached_property
    def _means(self) -> np.ndarray:
        """The fit's means and the new ones, of shape (2, d)."""
        return np.array([self.result.model.feature_map.linear.centre, self.new.columns.mean])

    @cached_property
    def _deviations(self) -> np.ndarray:
        """The standard deviations likewise. The new ones stand in for any that were not stored."""
        new, fit = np.sqrt(self.new.columns.variance), self.result.deviations
        return np.array([new if fit is None else fit, new])

    @cached_property
    def _fit_gaps(self) -> np.ndarray:
        gaps = self.reference.gaps
        return np.zeros(self._means.shape[1]) if gaps is None else gaps

    @cached_property
    def _sizes(self) -> SampleSizes:
        sample = self.new.sample
        return SampleSizes.of(sample.X, sample.w, self.reference.rows * (1 - self._fit_gaps))

    def _sizes_of(self, at: np.ndarray | slice) -> SampleSizes:
        return SampleSizes(self._sizes.fit[at], self._sizes.new[at])

    @cached_property
    def _shifted(self) -> np.ndarray:
        """Which features' means have changed, (d,). Outliers would sway only the new ones."""
        at, shifted = self._numeric, np.zeros(self._means.shape[1], bool)
        if not self.result.outliers:
            means, deviations = self._means[:, at], self._deviations[:, at]
            shifted[at] = changed_means(means, deviations, self._sizes_of(at), LEVEL / 2)
        return shifted

    def _spoken(self, name: str) -> str:
        return repr(self.result.provenance.codebook.label(name))

    def _values(self, j: int, level: float) -> DriftCheck:
        """Compare one numeric feature."""
        name, logged = self.result.feature_name(j), j in self.result.log
        binned = self._binned(j, level)
        drifted = bool(self._shifted[j] or (binned and binned.drifted))

        before, now = map(_unlogged if logged else float, self._means[:, j])
        spread = self._deviations[:, j].min() * (1 + abs(before) * logged)
        decimals = decimals_for(spread) + 1 if spread else max(map(decimals_of, (before, now)))
        new, old = pair_texts(now, before, decimals, shares=False)
        figures = [Compared(mean := "typical value" if logged else "mean", before, now)]
        sentence = f"The {mean} of {self._spoken(name)} is {new}, against {old} in the fit"
        factor = None
        if not logged and self.result.deviations is not None:
            figures.append(Compared("standard deviation", *self._deviations[:, j]))
            factor = self._unit_factor(j, level) if drifted else None
        if factor:
            times = f"{float(f'{max(factor, 1 / factor):.2g}'):,.12g}"
            times = f"{times} times" if factor > 1 else f"1/{times} of"
            sentence += f". Its values are about {times} the fit's, as if in another unit"
        elif binned and binned.drifted:
            sentence += f"; {binned.words}"
        shares = binned.shares if binned else ()
        return DriftCheck(Topic.VALUES, name, drifted, f"{sentence}.", tuple(figures), shares)

    def _unit_factor(self, j: int, level: float) -> float | None:
        """Return the factor by which a feature's values have grown, if that is how they changed.

        Under a long tail the deviation is too noisy to show that, but the distribution does.
        """
        means, deviations = self._means[:, j], self._deviations[:, j]
        if not deviations.all():
            return None
        before, now = means / deviations
        factor = means[1] / means[0] if abs(before) > 0.5 else deviations[1] / deviations[0]
        if factor <= 0 or 1 / _OTHER_UNIT < factor < _OTHER_UNIT:
            return None
        if abs(now - before) <= _ALIKE * max(1, abs(before)):
            return float(factor)
        undone = self._binned(j, level, factor)
        return float(factor) if undone and not undone.drifted else None

    def _binned(self, j: int, level: float, unit: float = 1.0) -> Contrast | None:
        """Compare a feature's values, divided by `unit`, with its distribution if it has one."""
        if not (fit := self._distributions.get(j)):
            return None
        edges = [float(f"{_unlogged(x):.3g}") if j in self.result.log else x for x in fit.edges]
        values, texts = self.new.sample.X[:, j] / unit, list(map(edge_text, edges))
        return self.of_values(fit, values, texts, level, 1 - self._fit_gaps[j])

    def _labels(self, column: Categorical, block: slice, level: float) -> DriftCheck:
        """Compare the shares of a categorical column's labels, among the rows that have one."""
        labels, (before, now) = list(map(str, column.labels)), self._means[:, block]
        found = self.of_shares(labels, before, now, self._sizes_of(block), level)
        sentence = f"In {self._spoken(column.column)}, {found.words}."
        return DriftCheck(Topic.VALUES, column.column, found.drifted, sentence, (), found.shares)

    @cached_property
    def _unknown(self) -> np.ndarray:
        """The share of the new rows' weight that has a gap or an unseen label, of shape (d,)."""
        columns = self.new.columns
        return np.asarray((1 - columns.weight / self.new.weight).clip(0) * (columns.absent > 0))

    @cached_property
    def _unseen(self) -> np.ndarray:
        """The part of that share which is unseen labels. The read takes those for gaps."""
        counts = np.zeros(len(self._unknown))
        for column, block in self._categorical:
            counts[block] = self.new.unseen.get(column.column, 0)
        return self._unknown * np.minimum(1, counts * reciprocal(self.new.columns.absent * 1.0))

    def _gap_sizes(self, features: np.ndarray) -> SampleSizes:
        sample = self.new.sample
        return SampleSizes.of(np.isnan(sample.X[:, features]), sample.w, self.reference.rows)

    def _unseen_labels(self) -> Iterator[DriftCheck]:
        """Compare the unseen labels with the share of those that the fit saw in a single row.

        By Good and Turing's rule, that is the share to expect from the same population.
        """
        for column, block in self._categorical:
            if now := float(self._unseen[block.start]):
                shares, at = self._means[0, block], np.array([block.start])
                expected = min(now, shares[shares * self._sizes.fit[block] < 1.5].sum())
                level, sizes = LEVEL / 3 / len(self._categorical), self._gap_sizes(at)
                h = changed_shares(np.array([expected]), np.array([now]), sizes, level)
                sentence = (
                    f"{self._spoken(column.column)} has a label that the fit did not see in "
                    f"{pair_texts(now, 0, 1, shares=True)[0]} of the rows."
                )
                figures = (Compared("share of rows", 0.0, now),)
                yield DriftCheck(Topic.UNSEEN_LABELS, column.column, bool(h[0]), sentence, figures)

    def _gaps(self) -> Iterator[DriftCheck]:
        """Compare the gaps of the columns that have any, now or in the fit."""
        conversion = self.result.provenance.conversion or {}
        was_filled = conversion.get("values_filled") and not conversion["gaps_kept"]
        if was_filled or "gaps" in self.reference.unknown:
            return
        names = {block.start: column.column for column, block in self._categorical}
        at, new = np.r_[self._numeric, list(names)].astype(int), self._unknown - self._unseen
        if not len(at := at[(new[at] > 0) | (self._fit_gaps[at] > 0)]):
            return
        h = changed_shares(
            self._fit_gaps[at], new[at], self._gap_sizes(at), LEVEL / 3, self.trimmed
        )
        for i in np.sort(np.argsort(-h, kind="stable")[:LISTED]).tolist():
            name, before, now = names.get(j := int(at[i])), self._fit_gaps[j], new[j]
            name = name or self.result.feature_name(j)
            sentence = f"{self._spoken(name)} has no value in {against(now, before)}."
            figures = (Compared("share of rows", before, now),)
            yield DriftCheck(Topic.GAPS, name, bool(h[i]), sentence, figures)


def _unlogged(value: float) -> float:
    return float(unlogged(np.array([value]), [0])[0])
