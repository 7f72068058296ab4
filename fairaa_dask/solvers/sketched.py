"""Short rows that stand for long ones, of which the driver can hold, and a pass bring, only a few.

So small a sample foretells a pass badly, and an archetype of long rows averages many that it lacks.
But a long row is known well by its coordinates along the data's principal axes and the length of
its remainder, because the remainders of different rows are nearly orthogonal. A short row has those
coordinates, and its remainder along an axis of its own. The start is found among the short rows,
and between passes the S update runs on them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack

from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.numerics.model import Fairness
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.wide.subspace import Stack, Subspace, principal_axes
from fairaa_dask.passes.sketch import Sketch
from fairaa_dask.solvers.sample import BaseSample, Sample, not_among

_FAR_AXES = 8
"""The most axes that the farthest rows add. They show kinds of rows too rare for the sample."""
_SHARED = 3
"""Such an axis must hold so many typical remainders. One of mere noise would leave remainders
that are no longer orthogonal."""
_LEAST_REMAINDER = 0.1
"""An estimated remainder is at least this share of what lay outside the sample's axes."""


@dataclass(frozen=True, eq=False)
class _ShortBase(BaseSample):
    """Short rows, with the scale of the `long` ones and the cost of reading those."""

    long: BaseSample

    @property
    def row_size(self) -> float:
        return self.long.row_size

    @cached_property
    def unit(self) -> float:
        return self.long.unit


@dataclass(frozen=True, eq=False)
class ShortRows:
    """The `base` of n sparse rows, whose first columns are coordinates along `axes`, (r, d)."""

    base: BaseSample
    axes: np.ndarray

    @classmethod
    def of(cls, long: BaseSample, far: Rows, sketch: Sketch) -> Self:
        """Shorten the rows at hand, `long` and `far`, exactly, and the others by their `sketch`.

        The sample's axes are noisy. Better ones span the regression of X on the sketch's
        coordinates, which also says where each sketched row lies along them.
        """
        basis, triangle = np.linalg.qr(sketch.products.T)
        seen = sketch.rows
        regression = np.linalg.pinv((seen.X.T * seen.w) @ seen.X, 1e-12, hermitian=True)
        Y = seen.X @ regression @ triangle.T
        least = _LEAST_REMAINDER * (sketch.lengths - np.vecdot(seen.X, seen.X))
        remainders = np.maximum(sketch.lengths - np.vecdot(Y, Y), least).clip(0.0)

        outside = long.feature_map.embed(far.X)
        outside -= outside @ basis @ basis.T
        rare = principal_axes(outside, far.w, min(_FAR_AXES, len(far)))
        held_by_each = np.square(outside @ rare.T).sum(axis=0)
        rare = rare[held_by_each > _SHARED * np.median(np.vecdot(outside, outside))]
        extra = not_among(far, long.rows)
        held = Subspace.of(Stack([long.operand, long.operand_of(extra)]), basis.T, rare)

        exact = Rows.join([replace(each, X=each.X[:, :0]) for each in (long.rows, extra)])
        others = ~np.isin(seen.ids, exact.ids)
        Y = np.pad(Y, ((0, 0), (0, len(held.axes) - Y.shape[1])))
        rows = Rows.join([replace(exact, X=held.coordinates), replace(seen, X=Y)[others]])
        own_axes = diags_array(np.sqrt(np.append(held.remainders, remainders[others])))
        rows = replace(rows, X=hstack([csr_array(rows.X), own_axes], format="csr"))

        weights = np.full(len(rows), 1 / sketch.share)
        weights[: len(long.rows)] = np.minimum(long.sampling_weights, 1 / sketch.share)
        weights[np.isin(rows.ids, far.ids)] = 1.0
        unchanged = LinearMap(np.zeros(rows.X.shape[1]), np.ones(rows.X.shape[1]))
        base = _ShortBase(rows, weights, unchanged, long.observed, complete=True, long=long)
        return cls(base, held.axes)

    def sample(self, fairness: Fairness, width: int) -> Sample:
        """The rows as a sample in a subspace of `width` axes that begin with `axes`."""
        bare = Sample.of(self.base, self.base.rows.none(), fairness, embedded=False)
        return replace(bare, X=np.pad(self._coordinates, ((0, 0), (0, width - len(self.axes)))))

    def shortened(self, A: np.ndarray) -> np.ndarray:
        """The points A, (K, d), as short rows without remainders."""
        return np.pad(A @ self.axes.T, ((0, 0), (0, len(self.base.rows))))

    @cached_property
    def _coordinates(self) -> np.ndarray:
        return np.asarray(self.base.rows.X[:, : len(self.axes)].toarray())  # type: ignore[attr-defined]
