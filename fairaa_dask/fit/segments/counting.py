"""Counting the rows that each archetype leads, in all and by group.

A result stores every row's S, so the groups are those of `fit.divisions`, and a segment of a few
rows is not counted by group.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fairaa_dask.execution.graphs import Arrays
from fairaa_dask.execution.writing import Figure, write_rows
from fairaa_dask.fit.divisions import GROUP_ROWS, Division
from fairaa_dask.fit.mixtures import WEIGHT, ComputedRows, source_of
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.records.rows import COEFFICIENTS, RowArrays, has_mixture
from fairaa_dask.records.segments import GroupSegments, Segments, leading


@dataclass(frozen=True, eq=False)
class SegmentCounter:
    """Adds up rows by segment, into a tally of shape (3, 1 + groups, K).

    For all rows and then for each group, a tally holds each segment's rows, each segment's weight,
    and the weighted sum of S. The last is left at 0 for the groups.
    """

    divisions: Sequence[Division] = ()

    def tally(
        self, S: np.ndarray, w: np.ndarray, *z: np.ndarray, counts: float | np.ndarray = 1.0
    ) -> np.ndarray:
        """Tally rows with the mixtures S, (n, K), of which each stands for `counts` rows.

        `z` are the attributes' codes, or their values in the user's units, each of shape (n,).
        """
        mixed, K = has_mixture(S), S.shape[1]
        kept = slice(None) if mixed.all() else mixed  # a mask would copy S
        segment, amounts = leading(S)[kept], (np.broadcast_to(counts, len(S))[kept], w[kept])
        tally, first = np.zeros(self._shape(K)), 1
        tally[:, 0] = *(np.bincount(segment, x, K) for x in amounts), w[kept] @ S[kept]
        for each in self.divisions:
            # The groups that are left out have the place −1, so they come first and are cut off.
            at, size = (1 + each.place_of(z[each.column][kept])) * K + segment, len(each.groups)
            for part, x in zip(tally, amounts, strict=False):
                part[first : first + size] = np.bincount(at, x, (1 + size) * K).reshape(-1, K)[1:]
            first += size
        return tally

    def of_rows(self, rows: RowArrays) -> np.ndarray:
        """Tally rows whose S is in memory or in a store."""
        arrays = {name: rows.arrays[name] for name in (COEFFICIENTS, *rows.sensitive)}
        if isinstance(rows, ComputedRows) and rows.row_weights is not None:
            arrays[WEIGHT] = rows.row_weights
        figure = self.figure(rows)
        if isinstance(arrays[COEFFICIENTS], np.ndarray):
            return np.asarray(figure.of_block(0, arrays))
        source = source_of(RowArrays(arrays, rows.on_driver))
        return np.asarray(write_rows(source, {}, {"tally": figure}, lambda share: None)["tally"])

    def figure(self, rows: RowArrays) -> Figure:
        """Return what tallies each block of these rows as it is written."""
        return Figure(partial(self._of_block, rows.sensitive if self.divisions else ()), sum)

    def segments(self, tally: np.ndarray, support: np.ndarray | None = None) -> Segments:
        """Return the sizes in a tally. That of a sample has `support` rows, (K,), behind them."""
        rows = np.rint(tally[0])
        shares, usage = tally[1:] * reciprocal(tally[1].sum(axis=1))[:, None]
        shown = np.where(_too_small(rows[0] if support is None else support), np.nan, 1.0)
        labels = [(str(each.name), x.label) for each in self.divisions for x in each.groups]
        return Segments(
            rows=rows[0].astype(np.int64),
            shares=shares[0],
            usage=usage[0],
            groups=tuple(
                GroupSegments(*label, rows[i] * shown, shares[i] * shown)
                for i, label in enumerate(labels, 1)
            ),
            counted=support is None,
            weighted=not np.allclose(shares[0], tally[0, 0] / max(1, tally[0, 0].sum()), 0, 1e-9),
        )

    def _shape(self, K: int) -> tuple[int, int, int]:
        return 3, 1 + sum(len(each.groups) for each in self.divisions), K

    def _of_block(self, sensitive: Sequence[str], start: int, arrays: Arrays) -> np.ndarray:
        """Tally a block of rows. A store holds no weights."""
        S = arrays[COEFFICIENTS]
        w = arrays[WEIGHT] if WEIGHT in arrays else np.ones(len(S))
        return self.tally(S, w, *(arrays[name] for name in sensitive))


def _too_small(rows: np.ndarray) -> np.ndarray:
    """Tell which segments of so many rows, (K,), are not given by group.

    The groups' totals give those segments' sum away, so together they must not be small either.
    """
    hidden = (rows > 0) & (rows < GROUP_ROWS)
    if 0 < rows[hidden].sum() < GROUP_ROWS:
        hidden[np.where(rows < GROUP_ROWS, np.inf, rows).argmin()] = True
    return np.asarray(hidden)
