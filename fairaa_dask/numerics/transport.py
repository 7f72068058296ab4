"""A map that moves each group's points until all groups have one distribution.

It is a sequence of steps. Each step moves a point along one axis, by a shift that depends on the
point's group and on where it lies on that axis.
"""

from dataclasses import dataclass

import numpy as np

from fairaa_dask.numerics.compiled import IntegerMatrix, Integers, Matrix, OutMatrix, kernel

_TILE = 256
"""The points that take all steps together. They stay in cache, and fill vector registers."""


@dataclass(frozen=True, eq=False)
class TransportMap:
    """The steps of a map in r dimensions.

    The points are divided into groups in one or more ways, such as by sex, by age band and by
    both. Each step uses one of these partitions.
    """

    axes: np.ndarray
    """For each step its unit vector, and the centre and scale of its grid: shape (steps, r + 2)."""
    partitions: np.ndarray
    """The partition that each step uses, of shape (steps,)."""
    starts: np.ndarray
    """For each step, the row of `shifts` that its first group has: shape (steps,)."""
    shifts: np.ndarray
    """For each step and each of its groups, the shift at each point of `grid`: (rows, points)."""

    def move(self, Y: np.ndarray, groups: np.ndarray) -> None:
        """Move the points Y, (n, r), in place. `groups` has the shape (partitions, n)."""
        _move(self.axes, self.partitions, self.starts, self.shifts, groups, Y)


def grid(count: int) -> np.ndarray:
    """The `count` places, in scales from the centre, at which a step has its shifts.

    They are even in x / (1 + |x|), and so are dense near the centre and still reach the tails.
    """
    squashed = np.linspace(-1, 1, count).clip(-0.999, 0.999)
    return np.asarray(squashed / (1 - np.abs(squashed)))


@kernel(eager=True)
def _move(
    axes: Matrix,
    partitions: Integers,
    starts: Integers,
    shifts: Matrix,
    groups: IntegerMatrix,
    Y: OutMatrix,
) -> None:
    """Every loop runs over a whole tile, so that a point's result never depends on its place."""
    r, points, table = Y.shape[1], shifts.shape[1], shifts.ravel()
    tile, along = np.zeros((r, _TILE)), np.empty(_TILE)
    rows, places = np.zeros((len(groups), _TILE), np.int32), np.empty(_TILE, np.int32)
    half = (points - 1) / 2 * (1 - 1e-12)
    for first in range(0, len(Y), _TILE):
        count = min(_TILE, len(Y) - first)
        for i in range(count):
            for j in range(r):
                tile[j, i] = Y[first + i, j]
            for partition in range(len(groups)):
                rows[partition, i] = groups[partition, first + i] * points
        for step in range(len(axes)):
            own, start, scale = rows[partitions[step]], starts[step] * points, axes[step, r + 1]
            along[:] = -axes[step, r]
            for j in range(r):
                a, column = axes[step, j], tile[j]
                for i in range(_TILE):
                    along[i] += a * column[i]
            for i in range(_TILE):
                place = (along[i] / (scale + abs(along[i])) + 1.0) * half
                low = np.int32(place if place >= 0.0 else 0.0)  # NaN must not leave the table
                places[i], along[i] = own[i] + low, place - low
            for i in range(_TILE):
                at = np.uint64(start + places[i])
                along[i] = table[at] + along[i] * (table[at + np.uint64(1)] - table[at])
            for j in range(r):
                a, column = axes[step, j], tile[j]
                for i in range(_TILE):
                    column[i] += a * along[i]
        for i in range(count):
            for j in range(r):
                Y[first + i, j] = tile[j, i]
