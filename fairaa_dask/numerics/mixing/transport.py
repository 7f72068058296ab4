"""A map that moves each group's points until all groups have one distribution.

It is a sequence of steps. Each step moves a point along one axis, by a shift that depends on the
point's group and on where it lies on that axis.
"""

from dataclasses import dataclass
from functools import cached_property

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
        """Move the points Y, (n, r), in place. `groups` has the shape (partitions, n).

        This is done in single precision, so the points' spread should be near 1 along every axis.
        """
        count = self.shifts.shape[1]
        _move(self.axes, self.partitions, self.starts, self._pieces, count, groups, Y)

    @cached_property
    def _pieces(self) -> np.ndarray:
        """Each shift and its rise to the next, as singles in an integer's low and high half."""
        rises = np.diff(self.shifts, append=self.shifts[:, -1:])
        pairs = np.stack([self.shifts, rises], axis=-1).astype("<f4")
        return pairs.view("<i8").astype(np.int64, copy=False).ravel()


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
    pieces: Integers,
    points: int,
    groups: IntegerMatrix,
    Y: OutMatrix,
) -> None:
    """Every loop runs over a whole tile, so that a point's result never depends on its place."""
    r, single = Y.shape[1], np.float32
    tile, along = np.zeros((r + 3, _TILE), single), np.empty(_TILE, single)
    rows, places = np.zeros((len(groups), _TILE), np.uint32), np.empty(_TILE, np.uint32)
    fetched, axis = np.empty(_TILE, np.int64), np.zeros(r + 3, single)
    half = single((points - 1) / 2)
    for first in range(0, len(Y), _TILE):
        count = min(_TILE, len(Y) - first)
        for i in range(count):
            for j in range(r):
                tile[j, i] = Y[first + i, j]
            for partition in range(len(groups)):
                rows[partition, i] = groups[partition, first + i] * points
        for step in range(len(axes)):
            own, table = rows[partitions[step]], pieces[starts[step] * points :]
            centre, scale = single(axes[step, r]), single(axes[step, r + 1])
            for j in range(r):
                axis[j] = axes[step, j]
            for i in range(_TILE):
                along[i] = -centre
            for j in range(0, r, 4):  # the tile and the axis are padded with zeros
                a, b, c, d = axis[j], axis[j + 1], axis[j + 2], axis[j + 3]
                p, q, s, t = tile[j], tile[j + 1], tile[j + 2], tile[j + 3]
                for i in range(_TILE):
                    along[i] += a * p[i] + b * q[i] + c * s[i] + d * t[i]
            for i in range(_TILE):
                place = along[i] / (scale + abs(along[i])) * half + half
                low = np.int32(place if place >= 0 else single(0))  # NaN must stay in the table
                places[i], along[i] = own[i] + np.uint32(low), place - single(low)
            for i in range(0, _TILE, 2):  # one at a time, the loop itself would take the time
                fetched[i], fetched[i + 1] = table[places[i]], table[places[i + 1]]
            for i in range(_TILE):
                shift, rise = np.uint32(fetched[i]), np.uint32(fetched[i] >> 32)
                along[i] = shift.view(single) + along[i] * rise.view(single)
            for j in range(r):
                a, p = axis[j], tile[j]
                for i in range(_TILE):
                    p[i] += a * along[i]
        for i in range(count):
            for j in range(r):
                Y[first + i, j] = tile[j, i]
