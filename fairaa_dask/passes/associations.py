"""One read of a matrix Y beside the mixtures S, for the moments that relate their columns.

A sparse Y stays sparse, and a gap in Y leaves its row out for that column alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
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


@dataclass(frozen=True, eq=False)
class JointMoments:
    """Weighted moments of S and of each column of Y, over the rows in which that column is there.

    Squares and products are summed about the means. Fields of Y alone have the shape (d,). Those
    of S have (K, d), or (K, 1) while Y has no gaps.
    """

    count: np.ndarray
    """The rows that have a value and a weight above 0."""
    weight: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    S_mean: np.ndarray
    S_squares: np.ndarray
    products: np.ndarray
    """The sums of w · (s − its mean) · (y − its mean), of shape (K, d)."""

    @classmethod
    def none(cls, K: int, d: int) -> Self:
        """Return the moments of no rows."""
        S = np.zeros((K, 1))
        return cls(np.zeros(d, np.int64), np.zeros(1), np.zeros(d), np.zeros(d), S, S, S)

    @classmethod
    def of(cls, Y: Any, S: np.ndarray, w: np.ndarray) -> Self:
        """Return the moments of Y, (rows, d), dense or CSR, with S, (rows, K), and weights above 0.

        Sums are taken about one of each column's own values, so that no digits cancel far from
        the origin and a constant column has no variance at all.
        """
        K, centre = S.shape[1], w @ S / w.sum()
        centred = (S - centre).T
        # Each column of Y needs these summed over its observed rows.
        terms = np.vstack([np.ones(len(w)), w, w * centred, w * centred**2])
        origin, shifted, sums = (_shift_sparse if issparse(Y) else _shift_dense)(Y, terms)
        count, weight, S_sums, S_squares = sums[0], sums[1], sums[2 : 2 + K], sums[2 + K :]
        products, share = terms[1 : 2 + K] @ shifted, reciprocal(weight)
        mean = products[0] * share
        return cls(
            count=count.astype(np.int64),
            weight=weight,
            mean=origin + mean,
            squares=np.maximum(w @ (shifted * shifted) - products[0] * mean, 0),
            S_mean=centre[:, None] + S_sums * share,
            S_squares=S_squares - S_sums**2 * share,
            products=products[1:] - S_sums * mean,
        )

    def __add__(self, other: "JointMoments") -> "JointMoments":
        """Join the moments of two sets of rows, by Chan's formulas."""
        weight = self.weight + other.weight
        share = np.divide(other.weight, weight, out=np.zeros(weight.shape), where=weight > 0)
        step, S_step = other.mean - self.mean, other.S_mean - self.S_mean
        between = self.weight * share
        return JointMoments(
            count=self.count + other.count,
            weight=weight,
            mean=self.mean + share * step,
            squares=self.squares + other.squares + between * step**2,
            S_mean=self.S_mean + share * S_step,
            S_squares=self.S_squares + other.S_squares + between * S_step**2,
            products=self.products + other.products + between * S_step * step,
        )

    @property
    def overall(self) -> np.ndarray:
        """Each column's mean, of shape (d,), or NaN if it has no value."""
        return np.where(self.count > 0, self.mean, np.nan)

    @property
    def archetype_means(self) -> np.ndarray:
        """Σ w s y / Σ w s, of shape (K, d), or NaN where no row with a value uses the archetype."""
        mass = np.where(self.S_mean > _NEGLIGIBLE, self.weight * self.S_mean, np.nan)
        return np.asarray(self.mean + self.products / mass)

    @property
    def correlations(self) -> np.ndarray:
        """Pearson's r, of shape (K, d), or NaN where the column or the share is constant."""
        S_squares = np.where(self.S_squares > _NEGLIGIBLE * self.weight, self.S_squares, np.nan)
        spread = np.sqrt(np.where(self.squares > 0, self.squares, np.nan))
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

    def __call__(self, blocks: list[Block]) -> JointMoments:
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
