"""A fit beside new rows, with the two comparisons that most checks are: of shares and of values."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fairaa_dask.evaluation.drift.findings import Compared
from fairaa_dask.evaluation.drift.reading import NewRows
from fairaa_dask.evaluation.drift.testing import SampleSizes, changed_shares
from fairaa_dask.fit.descriptions.numbers import pair_texts
from fairaa_dask.fit.reference import Distribution, Reference, is_below
from fairaa_dask.fit.result import FitResult

_NAMED_SHARES = 3
"""The most shares that one sentence gives."""


@dataclass(frozen=True)
class Contrast:
    """The outcome of comparing some shares."""

    drifted: bool
    words: str
    """The shares that changed, or else the one that differs most."""
    shares: tuple[Compared, ...]


@dataclass(frozen=True, eq=False)
class Comparison:
    """What is known of the fit's rows and of the new ones."""

    result: FitResult
    reference: Reference
    new: NewRows

    @property
    def trimmed(self) -> float:
        """The share of the fit's rows that were outliers, and so are in none of its figures."""
        return self.result.outliers.total.share if self.result.outliers else 0.0

    def of_shares(
        self,
        labels: Sequence[str],
        fit: np.ndarray,
        new: np.ndarray,
        sizes: SampleSizes,
        level: float,
        slack: float = 0.0,
    ) -> Contrast:
        """Compare the shares of some parts of the rows. Each array has an entry for each label."""
        h = changed_shares(fit, new, sizes, level, slack + self.trimmed)
        order = np.lexsort((-np.abs(new - fit), h == 0))
        shown = order[: np.clip(np.count_nonzero(h), 1, _NAMED_SHARES)]
        words = "; ".join(f"{labels[i]!r} has {against(new[i], fit[i])}" for i in shown)
        return Contrast(bool(h.any()), words, tuple(map(Compared, labels, fit, new)))

    def of_values(
        self,
        fit: Distribution,
        values: np.ndarray,
        edges: Sequence[str],
        level: float,
        present: float = 1.0,
    ) -> Contrast | None:
        """Compare the sample's `values`, (rows,), with the fit's, at the `edges` written so.

        `present` is the share of the fit's rows that had a value.
        """
        known = ~np.isnan(values)
        if not (fit.edges and known.any()):
            return None
        below, w = is_below(values[known], np.array(fit.edges)), self.new.sample.w[known]
        before, now = np.array(fit.below), w @ below / w.sum()
        sizes = SampleSizes.of(below, w, self.reference.rows * present)
        h = changed_shares(before, now, sizes, level, self.trimmed)
        i = np.lexsort((-np.abs(now - before), h == 0))[0]
        side = f"under {edges[i]}" if now[i] > before[i] else f"{edges[i]} or more"
        pair = (now[i], before[i]) if now[i] > before[i] else (1 - now[i], 1 - before[i])
        texts = pair_texts(*pair, 0, shares=True)
        words = f"{texts[0]} of its values are {side}, against {texts[1]}"
        between = (f"{low} to under {high}" for low, high in pairwise(edges))
        labels = [f"under {edges[0]}", *between, f"{edges[-1]} or more"]
        bins = (np.diff(each, prepend=0, append=1).clip(0) for each in (before, now))
        return Contrast(bool(h.any()), words, tuple(map(Compared, labels, *bins)))


def against(new: float, fit: float) -> str:
    """Write a share of the new rows beside that of the fit's."""
    return "{} of the rows, against {} in the fit".format(*pair_texts(new, fit, 1, shares=True))


def edge_text(edge: float) -> str:
    """Write the edge of a bin. Four digits take no separator, as they may be a year."""
    return f"{edge + 0.0:{',' * (abs(edge) >= 10_000)}.12g}"
