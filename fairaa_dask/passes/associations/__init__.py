"""One read of a matrix Y beside the mixtures S, for the moments that relate their columns.

A sparse Y stays sparse, and a gap in Y leaves its row out for that column alone.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import comb
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, issparse

from fairaa_dask.errors import InputError
from fairaa_dask.execution.graphs import reduce_blocks
from fairaa_dask.inputs.arrays import RowArray
from fairaa_dask.inputs.attributes import AttributeColumn
from fairaa_dask.inputs.data import MAX_SLAB_ROWS, Block, Data, Decoder, numbers
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.progress import Progress

_NEGLIGIBLE = 1e-12
"""A mean or a variance of an archetype's share that is below this is only rounding error."""
_ORDERS = np.arange(1, 4)[:, None]
"""The powers to which weights are raised. The variance of a weighted sum takes their squares, and
its skewness their cubes."""


@dataclass(frozen=True, eq=False)
class PowerSums:
    """The sums of w^i · (y − mean)^j over each of d columns, for i from 1 to 3 and j up to 3."""

    mean: np.ndarray
    """The weighted means, of shape (d,)."""
    sums: np.ndarray
    """Of shape (4, 3, d), by j and then by i."""
    unit: float
    """The weights were divided by this, so that their cubes cannot overflow."""

    @classmethod
    def of(cls, origin: np.ndarray, Y: Any, w: np.ndarray, totals: np.ndarray) -> Self:
        """Sum over Y, (rows, d), dense or CSR, which is less `origin` and has 0 in its gaps.

        `totals`, (3, d or 1), are the sums of `_powers(w)` over each column's observed rows.
        """
        powers, squares = _powers(w), Y * Y
        sums = np.array(
            np.broadcast_arrays(totals, *(powers @ x for x in (Y, squares, squares * Y)))
        )
        step = sums[1, 0] * reciprocal(sums[0, 0])
        return cls(origin + step, _moved(sums, step), float(w.max()))

    def __add__(self, other: "PowerSums") -> "PowerSums":
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = np.divide(other.weight, weight, out=np.zeros(weight.shape), where=weight > 0)
        unit = max(self.unit, other.unit)
        ours, theirs = (x.sums * (x.unit / (unit or 1.0)) ** _ORDERS for x in (self, other))
        sums = _moved(ours, share * step) + _moved(theirs, (share - 1) * step)
        return PowerSums(self.mean + share * step, sums, unit)

    @property
    def weight(self) -> np.ndarray:
        return np.asarray(self.sums[0, 0] * self.unit)

    @property
    def squares(self) -> np.ndarray:
        """Σ w (y − mean)², of shape (d,)."""
        return np.asarray(self.sums[2, 0] * self.unit)


def _powers(w: np.ndarray) -> np.ndarray:
    """Return the first three powers, (3, rows), of the weights as shares of the largest."""
    return np.asarray((w / w.max()) ** _ORDERS)


def _moved(sums: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Turn the sums of the powers of y, (4, 3, d), into those of y − `step`, (d,)."""
    return np.array(
        [sum(comb(j, i) * sums[i] * (-step) ** (j - i) for i in range(j + 1)) for j in range(4)]
    )


@dataclass(frozen=True, eq=False)
class JointMoments:
    """Weighted moments of S and of each column of Y, over the rows in which that column is there.

    Squares and products are summed about the means. The arrays of S have the shape (K, d), or
    (K, 1) for a single slab without gaps.
    """

    count: np.ndarray
    """The rows, (d,), that have a value and a weight above 0."""
    Y: PowerSums
    S: PowerSums
    """Over all rows, whatever their gaps."""
    S_mean: np.ndarray
    S_squares: np.ndarray
    products: np.ndarray
    """The sums of w · (s − its mean) · (y − its mean), of shape (K, d)."""

    @classmethod
    def none(cls, K: int, d: int) -> Self:
        """Return the moments of no rows."""
        Y, S = (PowerSums(np.zeros(width), np.zeros((4, 3, width)), 0.0) for width in (d, K))
        return cls(np.zeros(d, np.int64), Y, S, *np.zeros((3, K, 1)))

    @classmethod
    def of(cls, Y: Any, S: np.ndarray, w: np.ndarray) -> Self:
        """Return the moments of Y, (rows, d), dense or CSR, with S, (rows, K), and weights above 0.

        Sums are taken about one of each column's own values, so that no digits cancel far from
        the origin and a constant column has no variance at all.
        """
        centre, powers = w @ S / w.sum(), _powers(w)
        centred = (S - centre).T
        # Each column of Y needs these summed over its observed rows.
        terms = np.vstack([np.ones(len(w)), powers, w * centred, w * centred**2])
        origin, shifted, sums = (_shift_sparse if issparse(Y) else _shift_dense)(Y, terms)
        (S_sums, S_squares), share = np.split(sums[4:], 2), reciprocal(sums[1] * w.max())
        return cls(
            count=sums[0].astype(np.int64),
            Y=PowerSums.of(origin, shifted, w, sums[1:4]),
            S=PowerSums.of(centre, centred.T, w, powers.sum(axis=1, keepdims=True)),
            S_mean=centre[:, None] + S_sums * share,
            S_squares=S_squares - S_sums**2 * share,
            products=(w * centred) @ shifted - S_sums * (w @ shifted * share),
        )

    def __add__(self, other: "JointMoments") -> "JointMoments":
        """Join the moments of two sets of rows, by Chan's formulas."""
        Y = self.Y + other.Y
        share = np.divide(other.Y.weight, Y.weight, out=np.zeros(Y.mean.shape), where=Y.weight > 0)
        step, S_step = other.Y.mean - self.Y.mean, other.S_mean - self.S_mean
        between = self.Y.weight * share
        return JointMoments(
            count=self.count + other.count,
            Y=Y,
            S=self.S + other.S,
            S_mean=self.S_mean + share * S_step,
            S_squares=self.S_squares + other.S_squares + between * S_step**2,
            products=self.products + other.products + between * S_step * step,
        )

    @property
    def overall(self) -> np.ndarray:
        """Each column's mean, of shape (d,), or NaN if it has no value."""
        return np.where(self.count > 0, self.Y.mean, np.nan)

    @property
    def archetype_means(self) -> np.ndarray:
        """Σ w s y / Σ w s, of shape (K, d), or NaN where no row with a value uses the archetype."""
        mass = np.where(self.S_mean > _NEGLIGIBLE, self.Y.weight * self.S_mean, np.nan)
        return np.asarray(self.Y.mean + self.products / mass)

    @property
    def correlations(self) -> np.ndarray:
        """Pearson's r, of shape (K, d), or NaN where the column or the share is constant."""
        S_squares = np.where(self.S_squares > _NEGLIGIBLE * self.Y.weight, self.S_squares, np.nan)
        spread = np.sqrt(np.where(self.Y.squares > 0, self.Y.squares, np.nan))
        return np.asarray(np.clip(self.products / (np.sqrt(S_squares) * spread), -1, 1))


def joint_moments(data: Data, S: RowArray, progress: Progress) -> JointMoments:
    """Read `data` once, beside S of shape (n, K). A row with no weight does not count."""
    decoder = Decoder.of(data, ())
    slab_rows = decoder.slab_rows if data.X.row_starts is None else MAX_SLAB_ROWS
    task = _MomentsTask(decoder, slab_rows, data.X.shape[1], data.column_labels)
    beside = replace(data, attributes=(AttributeColumn("S", S, True),))
    with progress.read("describe", "describing") as advance:
        moments = reduce_blocks(beside, task, _total, advance)
    for array in data.arrays:  # this was the only read, so no later one can notice lost chunks
        array.check_intact()
    return moments


def _total(parts: Sequence[JointMoments]) -> JointMoments:
    return reduce(JointMoments.__add__, parts)


@dataclass(frozen=True, eq=False)
class _MomentsTask:
    """The task that gives the moments of some blocks, whose one attribute is S."""

    decoder: Decoder
    slab_rows: int
    d: int
    labels: Sequence[str] | None

    def __call__(self, blocks: Iterable[Block]) -> JointMoments:
        with one_blas_thread():
            return _total([self._moments(block) for block in blocks])

    def _moments(self, block: Block) -> JointMoments:
        S, w = block.attributes[0].whole().astype(np.float64), block.read_weights()
        if (w < 0).any() or np.isinf(w).any():
            raise InputError("The weights must be finite, and none may be negative.")
        total = JointMoments.none(S.shape[1], self.d)
        for rows, Y in self._slabs(block):
            if (counted := w[rows] > 0).any():
                rows, Y = (rows, Y) if counted.all() else (rows[counted], Y[counted])
                self._refuse_infinity(Y, block.start + rows)
                total += JointMoments.of(Y, S[rows], w[rows])
        return total

    def _slabs(self, block: Block) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield each slab of the block as float64, after its rows' places in the block."""
        assert block.X is not None
        start = 0
        for Y in self.decoder.slabs_with_gaps(block.X, self.slab_rows):
            if (stop := start + Y.shape[0]) <= len(block):
                yield np.arange(start, stop), _as_float64(Y)
            start = stop
        if start != len(block):
            raise InputError(
                f"A chunk of the data has {start:,} rows where its Dask array promises "
                f"{len(block):,}."
            )

    def _refuse_infinity(self, Y: Any, rows: np.ndarray) -> None:
        if np.isinf(Y.data if issparse(Y) else Y).any():
            row, column = (places[0] for places in (abs(Y) == np.inf).nonzero())
            name = repr(self.labels[column]) if self.labels else f"column {column}"
            raise InputError(f"The data hold infinity in {name}, at row {rows[row]}.")


def _as_float64(Y: Any) -> Any:
    """Return a slab as float64. A sparse one is a copy, in which no entry is stored twice."""
    if not issparse(Y):
        return numbers(Y, np.dtype(np.float64), "The data")
    Y = csr_array(Y, dtype=np.float64, copy=True)
    Y.sum_duplicates()
    return Y


def _shift_dense(Y: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, Any, np.ndarray]:
    """Return a value of each column, Y less those with 0 in its gaps, and sums of `terms`.

    `terms` has the shape (m, rows). Its sums over each column's observed rows have (m, d), or
    (m, 1) if there is no gap.
    """
    observed = ~np.isnan(Y)
    if observed.all():
        return Y[0], Y - Y[0], terms.sum(axis=1, keepdims=True)
    origin = np.nan_to_num(Y[observed.argmax(axis=0), np.arange(Y.shape[1])])
    return origin, np.where(observed, Y - origin, 0.0), terms @ observed.astype(np.float64)


def _shift_sparse(Y: csr_array, terms: np.ndarray) -> tuple[np.ndarray, Any, np.ndarray]:
    """Do as `_shift_dense` does. A column with a zero that is not stored keeps the origin 0."""
    gaps, origin = np.isnan(Y.data), np.zeros(Y.shape[1])
    origin[Y.indices[~gaps]] = Y.data[~gaps]
    origin[np.bincount(Y.indices, minlength=Y.shape[1]) < Y.shape[0]] = 0.0
    values = np.where(gaps, 0.0, Y.data - origin[Y.indices])
    sums = terms.sum(axis=1, keepdims=True)
    if gaps.any():
        sums = sums - terms @ csr_array((gaps.astype(np.float64), Y.indices, Y.indptr), Y.shape)
        sums[:, sums[0] == 0] = 0.0
    return origin, csr_array((values, Y.indices, Y.indptr), Y.shape), sums
