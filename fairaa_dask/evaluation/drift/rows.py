"""The checks of whole rows: which are left out, their segments, their errors and their groups."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fairaa_dask.evaluation.drift.comparison import Comparison, against, edge_text
from fairaa_dask.evaluation.drift.findings import Compared, DriftCheck, Topic
from fairaa_dask.evaluation.drift.testing import LEVEL, SampleSizes, changed_shares
from fairaa_dask.fit.reference import is_below
from fairaa_dask.fit.reference.poor_fit import ErrorLimit, optimism
from fairaa_dask.fit.segments import segments_of
from fairaa_dask.numerics.compiled import one_blas_thread

_WORSE, _LEAST_LOSS = 1.2, 0.03
"""A row is explained worse if it has so many times the error, and this share of the variance more.

That leaves room for the scales of a small fit, and for rows just outside its archetypes' hull.
"""
_TRUSTED_ROWS = 1000
"""A fit with fewer rows may have missed a long tail, so its mean error is no yardstick."""


@dataclass(frozen=True, eq=False)
class RowChecks(Comparison):
    """Compares what the model makes of the rows."""

    def checks(self) -> Iterator[DriftCheck]:
        """Yield each check that applies."""
        yield from self._dropped_rows()
        if len(self.new.mixed):
            yield from self._outliers()
            yield from self._segments()
            yield self._explained_variance()
        yield from self._groups()

    def _dropped_rows(self) -> Iterator[DriftCheck]:
        outcome, new = self.result.outcome, self.new
        counts = np.array([[outcome.n_samples + outcome.n_dropped], [new.n_given]], float)
        before, now = np.array([[outcome.n_dropped], [new.n_given - new.n_kept]]) / counts
        if before or now:
            h = changed_shares(before, now, SampleSizes(*counts), LEVEL / 6)
            sentence = f"Missing values leave out {against(now[0], before[0])}."
            figures = (Compared("share of rows", before[0], now[0]),)
            yield DriftCheck(Topic.DROPPED_ROWS, None, bool(h[0]), sentence, figures)

    def _outliers(self) -> Iterator[DriftCheck]:
        """Compare the share of outliers, which may double: the fit's rule was made for its rows."""
        if self.result.model.outliers:
            marks = (self.new.mixed.w == 0)[:, None]
            before, now = np.array([self.trimmed]), marks.mean(axis=0)
            sizes = SampleSizes.of(marks, np.ones(len(marks)), self.reference.rows)
            h = changed_shares(before, now, sizes, LEVEL / 6, self.trimmed)
            sentence = f"The outliers are {against(now[0], before[0])}."
            figures = (Compared("share of rows", before[0], now[0]),)
            yield DriftCheck(Topic.OUTLIERS, None, bool(h[0]), sentence, figures)

    def _segments(self) -> Iterator[DriftCheck]:
        """Compare the segments' shares.

        The rows that make up the archetypes drew these towards themselves, so the fit's shares are
        known only to within those rows' share.
        """
        result, new = self.result, self.new
        if "segments" in self.reference.unknown or not (segments := segments_of(result)):
            return
        leads = new.S.argmax(axis=1)[:, None] == np.arange(new.S.shape[1])
        sizes = SampleSizes.of(leads, new.mixed.untrimmed_weights, self.reference.rows)
        members = len(np.unique(result.C.indices[result.C.data > 0])) / result.outcome.n_samples
        before, now = segments.shares, new.segments / new.segments.sum()
        found = self.of_shares(result.labels, before, now, sizes, LEVEL, members / 2)
        sentence = f"Among the segments, {found.words}."
        yield DriftCheck(Topic.SEGMENTS, None, found.drifted, sentence, (), found.shares)

    def _explained_variance(self) -> DriftCheck:
        """Give the explained variance, and judge it by the rows' errors."""
        before, now = self.result.outcome.explained_variance_ratio, self.new.explained
        sentence = "The model can score none of the new rows"
        if now is not None:
            share = f"{now:.1%}" if now > 0 else "none"
            sentence = f"The model explains {share} of the new rows' variance"
        sentence += f", against {before:.1%} of the fit's"
        if worse := self._explained_worse():
            sentence += f"; {worse}"
        elif now is not None and now < before - _LEAST_LOSS:
            sentence += ". That fall does not count, as the rows' errors have not clearly grown"
        figures = (Compared("explained variance", before, now),)
        return DriftCheck(Topic.EXPLAINED_VARIANCE, None, bool(worse), f"{sentence}.", figures)

    def _explained_worse(self) -> str | None:
        """Say how the rows' errors have grown, if they have.

        Shares of rows are compared, since a mean error rests on its few largest terms. The mean
        serves only where the fit's errors fall into no bins.
        """
        result, rows = self.result, self.new.mixed
        if not (limit := ErrorLimit.of(result)):
            return None
        with one_blas_thread():
            errors = self.new.model.row_errors(rows, self.new.S)
        if not self.reference.errors.edges:
            errors[rows.w == 0] = np.inf
            return limit.excess(errors) if result.outcome.n_samples >= _TRUSTED_ROWS else None

        fit, w, errors = self.reference.errors, rows.untrimmed_weights, errors / limit.variance
        edges, before = np.array(fit.edges), 1 - np.array(fit.below)
        worse = ~is_below(errors, edges * optimism(result) * _WORSE + _LEAST_LOSS)
        now, sizes = w @ worse / w.sum(), SampleSizes.of(worse, w, self.reference.rows)
        h = changed_shares(before, np.maximum(before, now), sizes, LEVEL, self.trimmed)
        if not h.any():
            return None
        share = w @ ~is_below(errors, edges)[:, (i := h.argmax())] / w.sum()
        return f"{share:.0%} of them have an error that only {before[i]:.0%} of the fit's reached"

    def _groups(self) -> Iterator[DriftCheck]:
        """Compare the shares of each attribute's groups, or a continuous one's values."""
        result, new = self.result, self.new
        levels = np.cumsum([each.levels for each in result.attributes], dtype=int)
        fit_shares = np.split(result.group_shares, levels)
        for u, attribute in enumerate(new.attributes):
            z, level = new.sample.z[:, u], LEVEL / len(new.attributes)
            name, found = result.provenance.codebook.label(attribute.name), None
            if attribute.groups:
                before = np.pad(fit_shares[u], (0, attribute.levels - len(fit_shares[u])))
                members = z[:, None] == np.arange(attribute.levels)
                sizes = SampleSizes.of(members, new.sample.w, self.reference.rows)
                labels, now = list(map(str, attribute.groups)), new.groups[u] / new.weight
                found = self.of_shares(labels, before, now, sizes, level)
                found = replace(found, words=f"Among the groups of {name!r}, {found.words}.")
            else:
                fit = self.reference.attributes[u]
                edges = list(map(edge_text, fit.edges))
                if found := self.of_values(fit, z + attribute.origin, edges, level):
                    found = replace(found, words=f"For {name!r}, {found.words} in the fit.")
            if found:
                yield DriftCheck(
                    Topic.GROUPS, attribute.name, found.drifted, found.words, (), found.shares
                )
