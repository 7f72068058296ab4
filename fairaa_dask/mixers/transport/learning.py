"""Learning a transport map, one axis at a time.

A step takes an axis along which the groups differ, and moves each group's quantiles on it towards
their weighted mean, the barycentre. It leaves differences that sampling alone would explain, since
a map that followed them would write the group into the mixtures of new rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fairaa_dask.limits import MAX_GROUPS
from fairaa_dask.mixers.population import Population
from fairaa_dask.numerics.mixing.transport import TransportMap, grid

Partition = tuple[int, ...]
"""The attributes whose groups are crossed to divide the rows."""

_CROSSING_PEOPLE = 100
"""If any crossing has fewer, the attributes are also moved one at a time, which pools them."""
_POINTS, _GROUP_POINTS, _COPIES = 40_000, 256, 8
"""A partition's groups are resampled to equal numbers of points: about so many in all, at least so
many each, and at most so many for each person. Every copy of a row gets noise of its own."""
_STEPS, _FEWEST_STEPS, _MOST_STEPS = 1.5, 8, 400
"""A map has `_STEPS` · r · ∛n steps for groups of n people, up to `_MOST_STEPS`, but at least
`_FEWEST_STEPS` for each of the r coordinates."""
_KNOTS, _MOST_KNOTS = 0.22, 64
"""A group of n people is matched at `_KNOTS` · √n quantiles, up to a limit."""
_STEP, _HALF_STEP_PEOPLE = 0.9, 300
"""The share of the way to the barycentre that a large group goes in one step, and the size of a
group that goes half as far."""
_LEAST_STEP = 0.3
"""Even the smallest group goes this part of a large one's step."""
_TOLERATED = 0.3
"""The standard errors by which a group's quantile may differ from the barycentre's."""
_FAR, _FAR_ERRORS, _FAR_SHARE = 0.08, 2.0, 0.005
"""A shift of more than `_FAR` scales tolerates more: so many standard errors, and this share of the
rows. Else a few rows would cross the gap to a rare cluster, at a high cost and for little gain."""
_TRIED_AXES, _TRIED_FACES = 3, 2
"""A step takes the best of so many random axes and so many normals of the simplex's faces."""
_TRIED_GROUPS, _TRIED_POINTS = 8, 8_000
"""The axes are compared on so many groups, and on so many points in all."""
_LEVELS = (np.arange(256) + 0.5) / 256
"""The quantiles at which the barycentre is known."""
_GRID_POINTS, _MOST_SHIFTS = 65, 2**21
"""A step has this many shifts for each group, or fewer if the map would hold more than so many."""


def partitions_of(population: Population) -> tuple[Partition, ...]:
    """The ways of dividing the rows that the map's steps take in turn."""
    everything = tuple(range(len(population.grouping.levels)))
    singles = tuple((u,) for u in everything)
    if len(singles) == 1 or population.grouping.n_groups > MAX_GROUPS:
        return singles
    sizes = population.sizes(everything)
    return (everything,) if sizes.min() >= _CROSSING_PEOPLE else (*singles, everything)


def typical_size(population: Population, partitions: Sequence[Partition]) -> float:
    """The people in the second largest group, in the partition in which that is smallest."""
    return max(1.0, min(np.sort(population.sizes(each))[-2] for each in partitions))


def learn_map(
    population: Population,
    Y: np.ndarray,
    noise: np.ndarray,
    normals: np.ndarray,
    partitions: Sequence[Partition],
) -> tuple[TransportMap, np.ndarray, np.ndarray]:
    """Learn the map for the coordinates Y, (rows, r), with noise from the factor `noise`, (r, r).

    `normals`, (K, r), are the directions in which each archetype's share grows fastest. Also
    return a sample of the population: its positions in Y, (n,), and its moved points, (n, r).
    """
    rng, r = np.random.default_rng([population.seed, len(Y)]), Y.shape[1]
    samples = [_GroupSamples.of(population, each, rng) for each in partitions]
    rows = np.concatenate([each.rows.ravel() for each in samples])
    points = Y[rows] + rng.standard_normal((len(rows), r)) @ noise
    groups = np.array([population.grouping.crossed(population.rows.z, x)[rows] for x in partitions])
    ends = np.cumsum([each.rows.size for each in samples])
    blocks = [
        block.reshape(*each.rows.shape, r)
        for block, each in zip(np.split(points, ends[:-1]), samples, strict=True)
    ]

    count = _STEPS * r * typical_size(population, partitions) ** (1 / 3) * len(partitions)
    turns = np.arange(int(max(min(count, _MOST_STEPS), _FEWEST_STEPS * r))) % len(partitions)
    heights = np.array([each.count for each in samples])[turns]
    places = grid(int(np.clip(_MOST_SHIFTS // heights.sum(), 9, _GRID_POINTS)))
    axes, shifts = [], []
    for turn in turns.tolist():
        axis = samples[turn].most_different_axis(blocks[turn], normals, rng)
        centre, scale, own = samples[turn].shifts(blocks[turn] @ axis, places)
        axes.append(np.r_[axis, centre, scale])
        shifts.append(own)
        TransportMap(axes[-1][None], np.array([turn]), np.array([0]), own).move(points, groups)

    learnt = TransportMap(np.array(axes), turns, heights.cumsum() - heights, np.vstack(shifts))
    chosen = samples[0].in_proportion()
    return learnt, samples[0].rows[chosen], blocks[0][chosen]


@dataclass(frozen=True, eq=False)
class _GroupSamples:
    """An equal number of rows, m, from each of the G groups of one partition that have any."""

    count: int
    """The partition's groups, those without a row too."""
    present: np.ndarray
    """The numbers of the G groups."""
    rows: np.ndarray
    """Positions in the population, drawn by weight and in random order, of shape (G, m)."""
    shares: np.ndarray
    """Each group's share of the weight, of shape (G,)."""
    sizes: np.ndarray
    """Each group's effective number of people, of shape (G,)."""

    @classmethod
    def of(cls, population: Population, partition: Partition, rng: np.random.Generator) -> Self:
        groups, w = population.grouping.crossed(population.rows.z, partition), population.weights
        sizes = population.sizes(partition)
        present, totals = np.flatnonzero(sizes), np.bincount(groups, w, len(sizes))
        m = int(max(_GROUP_POINTS, min(_POINTS / len(present), _COPIES * sizes.max())))
        # Each group's weights add up to 1 here, so even steps take m rows from each in turn.
        order = np.lexsort((rng.random(len(w)), groups))
        reached = np.cumsum((w / totals[groups])[order])
        rows = order[reached.searchsorted((np.arange(len(present) * m) + 0.5) / m)]
        rows = rng.permuted(rows.reshape(-1, m), axis=1)
        return cls(len(sizes), present, rows, totals[present] / totals.sum(), sizes[present])

    def in_proportion(self) -> np.ndarray:
        """A mask, (G, m), that keeps of each group's points a part in proportion to its share."""
        m = self.rows.shape[1]
        return np.asarray(np.arange(m) < (m * self.shares / self.shares.max())[:, None])

    def most_different_axis(
        self, points: np.ndarray, normals: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Of a few axes, that, (r,), on which groups' `points`, (G, m, r), differ most.

        The first lies among the differences of the groups' means, and the last are `normals`.
        """
        groups = rng.permutation(len(points))[:_TRIED_GROUPS]
        count = min(points.shape[1], _TRIED_POINTS // len(groups))
        first = rng.integers(points.shape[1] - count + 1)
        points, shares = points[groups, first : first + count], self.shares[groups]
        shares, means = shares / shares.sum(), np.ones(count) @ points / count
        axes = rng.standard_normal((_TRIED_AXES, points.shape[2]))
        faces = rng.permutation(normals[normals.any(axis=1)])[:_TRIED_FACES]
        axes = np.vstack([axes, faces])
        if (between := rng.standard_normal(len(groups)) @ (means - shares @ means)).any():
            axes[0] = between
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)

        # Each group's share of the bins between the barycentre's quantiles should be even.
        ranked = np.sort(axes @ points.transpose(0, 2, 1), axis=2)
        levels = _knot_levels(max(np.median(self.sizes), _HALF_STEP_PEOPLE))
        edges = np.tensordot(shares, ranked[:, :, (levels * count).astype(int)], 1)
        below = np.array([list(map(np.searchsorted, each, edges)) for each in ranked]) / count
        uneven = np.square(np.diff(below - levels, prepend=0, append=0)).sum(axis=2)
        return np.asarray(axes[(np.minimum(self.sizes[groups], count) @ uneven).argmax()])

    def shifts(self, along: np.ndarray, places: np.ndarray) -> tuple[float, float, np.ndarray]:
        """One step for points that lie at `along`, (G, m), on its axis.

        Return the centre and scale of its grid, and every group's shifts at the grid's `places`.
        """
        quantiles = np.sort(along, axis=1)[:, (_LEVELS * along.shape[1]).astype(int)]
        barycentre = self.shares @ quantiles
        low, centre, high = np.interp([0.1, 0.5, 0.9], _LEVELS, barycentre)
        scale = max((high - low) / 2, np.ptp(quantiles[:, len(_LEVELS) // 2]) / 2) or 1.0
        # The barycentre has an error of its own, and shares a part of each group's.
        common = self.shares**2 @ (1 / self.sizes)
        variances = ((1 - 2 * self.shares) / self.sizes + common).clip(0.0)
        shifts = np.zeros((self.count, len(places)))
        for i, (size, variance) in enumerate(zip(self.sizes, variances, strict=True)):
            levels = _knot_levels(size)
            errors = np.sqrt(variance * levels * (1 - levels))
            knots = np.interp(levels, _LEVELS, quantiles[i])
            near = _way_to(barycentre, knots, levels, _TOLERATED * errors)
            far = _way_to(barycentre, knots, levels, _FAR_ERRORS * errors + _FAR_SHARE)
            ways = np.where(np.abs(near) > _FAR * scale, far, near)
            # A small group's quantiles are rough, so short steps average them over many axes.
            step = _STEP * max(_LEAST_STEP, size / (size + _HALF_STEP_PEOPLE))
            shifts[self.present[i]] = step * np.interp(centre + scale * places, knots, ways)
        return centre, scale, shifts


def _way_to(
    barycentre: np.ndarray, knots: np.ndarray, levels: np.ndarray, margins: np.ndarray
) -> np.ndarray:
    """The least shifts that put `knots` within `margins` of their `levels` in the barycentre."""
    return knots.clip(*np.interp([levels - margins, levels + margins], _LEVELS, barycentre)) - knots


def _knot_levels(size: float) -> np.ndarray:
    """The quantiles at which a group of `size` people is matched. One gives a shift alone."""
    count = int(np.clip(_KNOTS * np.sqrt(size), 1, _MOST_KNOTS))
    return (np.arange(count) + 0.5) / count
