"""How useful, and how even among groups, the predictions of an outcome are.

A rate has Wilson's interval on Kish's effective number of rows. A gap or a ratio combines the
intervals of each pair of groups (Newcombe's method), widened by Bonferroni's rule for the pairs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtri

from fairaa_dask.classifiers import ClassifierScores, Estimate, Target, effective_rows
from fairaa_dask.errors import InputError
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.encoder import fold
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.records.audit import (
    ACCURACY,
    R_SQUARED,
    Disparity,
    OutcomeAudit,
    Prediction,
    Score,
)

_YES = ("yes", "y", "true", "t")


@dataclass(frozen=True)
class Selection:
    """A decision that selects the `top` share of rows, those likeliest to be `positive`."""

    top: float = 0.2
    positive: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.top, Real) or not 0 < self.top < 1:
            raise InputError(f"`top` is a share between 0 and 1, such as 0.2, not {self.top!r}.")

    def positive_among(self, labels: Sequence[Any], shares: np.ndarray) -> int | None:
        """Return the place of the positive one among an outcome's classes, if these are two.

        By default it is the larger number, or "yes", or else the class with the smaller share.
        """
        if self.positive is not None:
            spellings = [_spelling(label) for label in labels]
            if len(labels) != 2 or _spelling(self.positive) not in spellings:
                found = f"has {listed(labels)}" if labels else "is continuous"
                raise InputError(
                    f"`positive` names one of an outcome's two classes. It is {self.positive!r}, "
                    f"and the outcome {found}."
                )
            return spellings.index(_spelling(self.positive))
        if len(labels) != 2:
            return None
        if not any(isinstance(label, str) for label in labels):
            return int(labels[1] > labels[0])
        return next((i for i, x in enumerate(labels) if fold(x) in _YES), int(shares.argmin()))


@dataclass(frozen=True, eq=False)
class Membership:
    """The group of one attribute to which each of an outcome's rows belongs."""

    labels: Sequence[str]
    codes: np.ndarray
    """Of shape (rows,): places in `labels`, or -1 for a group that is too small to test."""


@dataclass(frozen=True, eq=False)
class OutcomeAuditor:
    """This judges held-out predictions of an outcome. Arrays have an entry for each of its rows."""

    outcome: Attribute
    target: Target
    memberships: Mapping[str, Membership]
    """By attribute. Each has at least two groups."""
    selection: Selection
    draws: np.ndarray
    """Uniform random numbers, which split ties."""

    def audit(self, *scores: ClassifierScores | None) -> OutcomeAudit:
        """Judge the `scores` on X, on the plain fit's S and on this fit's."""
        target, measure = self.target, R_SQUARED if self.target.continuous else ACCURACY
        shared = self.outcome.name, measure, len(target.rows), target.left_out
        if not target.judgeable:
            return OutcomeAudit(*shared)
        on_X, on_plain, on_S = (
            (self._prediction("linear", each.linear), self._prediction("trees", each.trees))
            for each in scores
            if each
        )
        gaps = {x: self._parity_gap(target.y, each).value for x, each in self.memberships.items()}
        chosen: tuple[str | None, float | None] = (None, None)
        if self._positive is not None:
            chosen = str(self._labels[self._positive]), float(self.selection.top)
        return OutcomeAudit(*shared, target.chance, gaps, on_X, on_plain, on_S, *chosen)

    @property
    def _labels(self) -> list[Any]:
        return [x for x in self.outcome.groups or () if str(x) not in self.target.left_out]

    @cached_property
    def _positive(self) -> int | None:
        return self.selection.positive_among(self._labels, self.target.priors)

    def _prediction(self, model: str, estimate: Estimate) -> Prediction:
        selected = None
        if estimate.auc and self._positive is not None:
            chances, w = estimate.auc.guesses[:, self._positive], self.target.shares
            order, selected = np.lexsort((self.draws, -chances)), np.zeros(len(w))
            selected[order] = w[order].cumsum() <= self.selection.top + 1e-9
        found = {
            name: self._disparity(estimate.guesses, selected, each)
            for name, each in self.memberships.items()
        }
        gaps = {name: each.parity_gap.value for name, each in found.items()}
        auc = self.target.score(estimate.auc) if estimate.auc else None
        return Prediction(model, self.target.score(estimate), gaps, auc, found)

    def _disparity(
        self, guesses: np.ndarray, selected: np.ndarray | None, groups: Membership
    ) -> Disparity:
        gap = self._parity_gap(guesses, groups)
        if selected is None:
            return Disparity(gap)
        w, positive = self.target.weights, self.target.y == self._positive
        rates, true, false = (
            _GroupMeans.of(selected, np.where(rows, groups.codes, -1), w)
            for rows in (True, positive, ~positive)
        )
        scores = np.transpose([rates.means, *rates.intervals(pairs=1)]).tolist()
        by_group = {groups.labels[g]: Score(*x) for g, x in zip(rates.codes, scores, strict=True)}
        true_gap, false_gap = (x.gap() if len(x.codes) > 1 else None for x in (true, false))
        return Disparity(gap, by_group, rates.ratio(), true_gap, false_gap)

    def _parity_gap(self, guesses: np.ndarray, groups: Membership) -> Score:
        y, w = self.target.y, self.target.shares
        if self.target.continuous:
            deviation = np.sqrt(w @ np.square(y - w @ y))
            return _GroupMeans.of(guesses / deviation, groups.codes, w, shares=False).gap()
        gaps = (_GroupMeans.of(guesses == x, groups.codes, w).gap() for x in np.unique(guesses))
        return max(gaps, key=lambda gap: gap.value)


@dataclass(frozen=True, eq=False)
class _GroupMeans:
    """The weighted mean of some value in each group. The arrays have the shape (groups,)."""

    codes: np.ndarray
    means: np.ndarray
    rows: np.ndarray
    """The effective number of rows."""
    variances: np.ndarray | None
    """Of the values, unless they are 0 and 1."""

    @classmethod
    def of(
        cls, values: np.ndarray, codes: np.ndarray, w: np.ndarray, *, shares: bool = True
    ) -> "_GroupMeans":
        """Average over the rows whose code is not negative. All arrays are (rows,)."""
        values, w = values[codes >= 0], w[codes >= 0]
        present, codes = np.unique(codes[codes >= 0], return_inverse=True)
        totals = np.bincount(codes, w)
        means = np.bincount(codes, w * values) / totals
        variances = (
            None if shares else np.bincount(codes, w * (values - means[codes]) ** 2) / totals
        )
        return cls(present, means, effective_rows(codes, w), variances)

    def intervals(self, pairs: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the means' bounds, at 95% for so many comparisons, by default of all pairs."""
        n, p = self.rows, self.means
        z = -ndtri(0.025 / (pairs or len(p) * (len(p) - 1) // 2))
        if self.variances is not None:
            return p - z * np.sqrt(self.variances / n), p + z * np.sqrt(self.variances / n)
        centre, half = n * p + z**2 / 2, z * np.sqrt(n * (p * (1 - p)).clip(0) + z**2 / 4)
        return ((centre - half) / (n + z**2)).clip(0, p), ((centre + half) / (n + z**2)).clip(p, 1)

    def gap(self) -> Score:
        """Return the largest difference between two of the means."""
        return Score(float(np.ptp(self.means)), *_largest_difference(self.means, *self.intervals()))

    def ratio(self) -> Score | None:
        """Return the lowest rate divided by the highest, unless all are 0."""
        if not self.means.any():
            return None
        value, half_a_row = float(self.means.min() / self.means.max()), 0.5 / self.rows
        rates = np.where(self.means > 0, self.means, half_a_row)  # 0 has no logarithm
        low, high = self.intervals()
        least, most = _largest_difference(*np.log([rates, np.where(low > 0, low, rates), high]))
        return Score(value, min(value, float(np.exp(-most))), float(np.exp(-least)))


def _largest_difference(
    values: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[float, float]:
    """Bound the largest difference between two `values`, (groups,), from each one's own bounds."""
    differences, down, up = values[:, None] - values, values - low, high - values
    pairs = ~np.eye(len(values), dtype=bool)
    least = (differences - np.hypot(down[:, None], up))[pairs].max()
    most = (differences + np.hypot(up[:, None], down))[pairs].max()
    return max(0.0, float(least)), float(most)


def _spelling(label: Any) -> str:
    """Write a class so that 1, 1.0 and "1" are alike, as are "Yes" and "yes"."""
    return fold(str(label)).removesuffix(".0")
