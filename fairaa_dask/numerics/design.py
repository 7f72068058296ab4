"""The matrix Z, which is never formed.

A row's attributes travel as one number each, `z[i, u]`: a group's code, or a continuous value.
Expanded, they are a sparse column e_i with one entry per attribute, and z_i = scale ∘ (e_i − mean).
Kernels accumulate with the sparse e_i; centring and scaling are applied to the small sums.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from fairaa_dask.numerics.compiled import IntegerMatrix, Matrix, OutMatrix, Vector, kernel
from fairaa_dask.numerics.simd import WIDTH, fma, load, splat, store

# The columns of `Design.layout`. From PAIRS on, column v holds the first of the Hessian's blocks
# for this attribute with attribute v.
FIRST_ROW, LEVELS, PAIRS = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Design:
    """How the columns of z become the m rows of Z.

    At least one attribute has groups, for its one-hot rows stand in for the constant that centring
    needs. Where the user has none, a single group of scale 0 comes last.
    """

    levels: tuple[int, ...]
    """For each attribute the number of its groups, or 0 if it is continuous."""
    weight: float
    """The total weight of the rows. `mean`, `variance` and `scale` have shape (m,)."""
    mean: np.ndarray
    variance: np.ndarray
    scale: np.ndarray

    @classmethod
    def without_attributes(cls, weight: float = 0.0) -> "Design":
        return cls((), weight, np.zeros(0), np.zeros(0), np.zeros(0))

    @cached_property
    def rows(self) -> list[slice]:
        """Each attribute's rows of Z."""
        ends = np.cumsum([max(1, count) for count in self.levels]).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    @cached_property
    def constant(self) -> slice:
        """Rows of e_i that add up to 1."""
        return self.rows[int(np.argmax(self.levels))]

    @cached_property
    def layout(self) -> np.ndarray:
        """The table, with a row per attribute, by which kernels find rows of Z and blocks of H."""
        layout = np.zeros((len(self.levels), PAIRS + len(self.levels)), np.int64)
        layout[:, FIRST_ROW] = [rows.start for rows in self.rows]
        layout[:, LEVELS] = self.levels
        block = len(self.mean)
        for u, v in combinations(range(len(self.levels)), 2):
            layout[u, PAIRS + v] = block
            block += max(1, self.levels[u]) * max(1, self.levels[v])
        return layout

    @cached_property
    def blocks(self) -> np.ndarray:
        """The two rows of Z behind each K × K block of the Hessian: the diagonal, then pairs."""
        index = np.arange(len(self.mean))
        crossed = (
            np.stack(np.meshgrid(index[u], index[v], indexing="ij"), axis=-1).reshape(-1, 2)
            for u, v in combinations(self.rows, 2)
        )
        return np.concatenate([np.column_stack([index, index]), *crossed])

    @cached_property
    def _per_mean(self) -> np.ndarray:
        """What turns a centred sum into a difference of means: 1 / n_g, or 1 / (n · sd)."""
        grouped = np.repeat(np.array(self.levels) > 0, np.maximum(self.levels, 1))
        mass = self.weight * np.where(grouped, self.mean, np.sqrt(self.variance))
        return reciprocal(mass)[:, None]

    def complete(self, z: np.ndarray) -> np.ndarray:
        """`z`, (rows, attributes), with a column for the stand-in group if there is one."""
        if z.shape[1] < len(self.levels):
            return np.column_stack([z, np.zeros(len(z))])
        return np.ascontiguousarray(z[:, : len(self.levels)])

    def shifts(self, U: np.ndarray) -> np.ndarray:
        """The table V with Uᵀz_i = Vᵀe_i. Both U and V have shape (m, K)."""
        V = self.scale[:, None] * U
        if self.levels:
            V[self.constant] -= self.mean @ V
        return V

    def centre(self, ES: np.ndarray) -> np.ndarray:
        """Centre ES = Σ w_i e_i s_iᵀ, of shape (m, K), as if each e_i had been centred."""
        return ES - np.outer(self.mean, ES[self.constant].sum(axis=0)) if self.levels else ES

    def ZS(self, ES: np.ndarray) -> np.ndarray:
        """ZS, of shape (m, K), from the uncentred sums ES of the same shape."""
        return self.scale[:, None] * self.centre(ES)

    def gap(self, ES: np.ndarray) -> float:
        """The largest difference between a group's mean of S and the overall mean."""
        return float(np.abs(self.centre(ES) * self._per_mean).max())

    def as_gap(self, residual: np.ndarray) -> float:
        """The largest entry of `residual`, (m, K), in the units of ZS, as a difference of means."""
        return float(np.abs(residual * self._per_scaled_mean).max(initial=0.0))

    @cached_property
    def _per_scaled_mean(self) -> np.ndarray:
        return self._per_mean * reciprocal(self.scale)[:, None] if self.levels else np.zeros((0, 1))

    def centred_on(self, z: np.ndarray, w: np.ndarray) -> "Design":
        """The same Z, centred on the means of `z`, (rows, attributes), under the weights `w`."""
        if not self.levels:
            return self
        sums = np.zeros((len(self.mean), WIDTH))
        add_group_sums(self.layout, z, w, np.ones((len(z), WIDTH)), sums)
        return replace(self, mean=sums[:, 0] / w.sum())

    @property
    def squared_norm(self) -> float:
        """The weighted sum of the squares of all entries of Z."""
        return self.weight * float(self.variance @ self.scale**2)


def reciprocal(values: np.ndarray) -> np.ndarray:
    """1 / values, and 0 where they are 0."""
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values != 0)


@kernel()
def entry(levels: int, z: float) -> tuple[int | np.int64, float]:
    """Where among its attribute's rows e_i is not zero, and its value there."""
    return (np.int64(z), 1.0) if levels else (0, z)


@kernel(eager=True, allocates=False)
def add_group_sums(layout: IntegerMatrix, z: Matrix, w: Vector, S: Matrix, ES: OutMatrix) -> None:
    """Add Σ w_i e_i s_iᵀ to ES, (m, width), from S, (rows, width), padded to whole registers."""
    for u in range(len(layout)):
        first, levels = layout[u, FIRST_ROW], layout[u, LEVELS]
        for lane in range(0, S.shape[1], WIDTH):
            for i in range(len(S)):
                level, value = entry(levels, z[i, u])
                at = (first + level, lane)
                store(ES, at, fma(splat(w[i] * value), load(S, (i, lane)), load(ES, at)))
