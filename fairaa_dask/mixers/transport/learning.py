"""Learning a transport map, one axis at a time.

A step takes an axis along which the groups differ, and moves each group's quantiles on it towards
their weighted mean, the barycentre. It leaves differences that sampling alone would explain, since
a map that followed them would write the group into the mixtures of new rows.
"""

from collections.abc import Callable, Sequence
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
_COORDINATES = 10
"""With more coordinates there are fewer points, down to a quarter, since each takes longer."""
_FEWEST_STEPS, _MOST_STEPS = 8, 400
"""A map has at least so many steps for each coordinate, and at most so many unless K is huge."""
_STEP, _LEAST_STEP = 0.9, 0.3
"""The share of the way to the barycentre that a step takes a large group, and a tiny one."""
_TOLERATED = 0.3
"""The standard errors by which a group's quantile may differ from the barycentre's."""
_TRIED_AXES, _TRIED_BLENDS = 2, 12
"""A step takes the best of so many random axes, and of at most so many blends of two faces'
normals. Rows crowd at the simplex's faces and where two meet, so groups differ most sharply there.
"""
_TRIED_GROUPS, _TRIED_POINTS = 8, 16_000
"""The axes are compared on so many groups, and on so many points in all."""
_LEVELS = (np.arange(256) + 0.5) / 256
"""The quantiles at which the barycentre is known."""
_GRID_POINTS, _MOST_SHIFTS = 65, 2**21
"""A step has this many shifts for each group, or fewer if the map would hold more than so many."""


@dataclass(frozen=True)
class Resolution:
    """How closely a map follows the rows that it is learnt from."""

    steps: Callable[[float], float]
    """From a group's people to the map's steps for each coordinate. Every row takes them all."""
    knots: Callable[[float], float]
    """From a group's people to the number of quantiles at which it is matched."""
    half_step: float
    """The people in a group that goes half a step. Short steps average out rough quantiles."""
    far: float
    """A shift of more than so many scales is far. In a tail it must be well founded, or a few rows
    would cross the gap to a rare cluster, at a high cost and for little gain."""
    far_tolerance: tuple[float, float]
    """The difference that a far shift leaves: so many standard errors plus this share of rows."""
    from_means: bool = False
    """Whether the map begins by giving all groups one mean, which would pull tied rows apart."""

    def levels(self, size: float) -> np.ndarray:
        """The quantiles at which a group of `size` people is matched. One gives a shift alone."""
        count = int(np.clip(self.knots(size), 1, len(_LEVELS) // 4))
        return (np.arange(count) + 0.5) / count


COARSE = Resolution(
    steps=lambda n: min(1.5 * n ** (1 / 3), 20),
    knots=lambda n: max(0.22 * n**0.5, min(3, n / 12)),
    half_step=300,
    far=0.08,
    far_tolerance=(2.0, 0.005),
)
"""It costs least, and leaks least where the groups differ smoothly or little."""
FINE = Resolution(
    steps=lambda n: 2 * n ** (1 / 3),
    knots=lambda n: min(2 * n ** (1 / 3), n / 6),
    half_step=200,
    far=0.2,
    far_tolerance=(0.5, 0.012),
)
"""It also moves rows between clusters, and divides masses of tied rows."""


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
    resolution: Resolution,
) -> tuple[TransportMap, np.ndarray, np.ndarray]:
    """Learn the map for the coordinates Y, (rows, r), with noise from the factor `noise`, (r, r).

    `normals`, (K, r), are the directions in which each archetype's share grows fastest. Also
    return a sample of the population: its positions in Y, (n,), and its moved points, (n, r).
    """
    rng, r = np.random.default_rng([population.seed, len(Y)]), Y.shape[1]
    samples = [_GroupSamples.of(population, each, resolution, rng) for each in partitions]
    rows = np.concatenate([each.rows.ravel() for each in samples])
    points = Y[rows] + rng.standard_normal((len(rows), r)) @ noise
    groups = np.array([population.grouping.crossed(population.rows.z, x)[rows] for x in partitions])
    ends = np.cumsum([each.rows.size for each in samples])
    blocks = [
        block.reshape(*each.rows.shape, r)
        for block, each in zip(np.split(points, ends[:-1]), samples, strict=True)
    ]

    count = resolution.steps(typical_size(population, partitions)) * r * len(partitions)
    turns = np.arange(int(max(min(max(count, _FEWEST_STEPS * r), _MOST_STEPS), 2 * r))) % len(
        partitions
    )
    centring = [np.eye(r)[j] for _ in partitions for j in range(r)] * resolution.from_means
    turns = np.r_[np.arange(len(centring)) // r, turns]
    heights = np.array([each.count for each in samples])[turns]
    places = grid(int(np.clip(_MOST_SHIFTS // heights.sum(), 9, _GRID_POINTS)))
    axes, shifts = [], []
    for step, turn in enumerate(turns.tolist()):
        sample, block = samples[turn], blocks[turn]
        if step < len(centring):
            axis, centre, scale = centring[step], 0.0, 1.0
            own = sample.shifts_of_means(block @ axis).repeat(len(places), axis=1)
        else:
            axis = sample.most_different_axis(block, normals, rng)
            centre, scale, own = sample.shifts(block @ axis, places)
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
    resolution: Resolution

    @classmethod
    def of(
        cls,
        population: Population,
        partition: Partition,
        resolution: Resolution,
        rng: np.random.Generator,
    ) -> Self:
        groups, w = population.grouping.crossed(population.rows.z, partition), population.weights
        sizes = population.sizes(partition)
        present, totals = np.flatnonzero(sizes), np.bincount(groups, w, len(sizes))
        points = _POINTS * np.clip(_COORDINATES / len(population.basis), 0.25, 1.0)
        m = int(max(_GROUP_POINTS, min(points / len(present), _COPIES * sizes.max())))
        # Each group's weights add up to 1 here, so even steps take m rows from each in turn.
        order = np.lexsort((rng.random(len(w)), groups))
        reached = np.cumsum((w / totals[groups])[order])
        rows = order[reached.searchsorted((np.arange(len(present) * m) + 0.5) / m)]
        rows = rng.permuted(rows.reshape(-1, m), axis=1)
        return cls(
            len(sizes), present, rows, totals[present] / totals.sum(), sizes[present], resolution
        )

    def in_proportion(self) -> np.ndarray:
        """A mask, (G, m), that keeps of each group's points a part in proportion to its share."""
        m = self.rows.shape[1]
        return np.asarray(np.arange(m) < (m * self.shares / self.shares.max())[:, None])

    def most_different_axis(
        self, points: np.ndarray, normals: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Of a few axes, that, (r,), on which groups' `points`, (G, m, r), differ most.

        The first lies among the differences of the groups' means, and the last blend `normals`.
        """
        groups = rng.permutation(len(points))[:_TRIED_GROUPS]
        count = min(points.shape[1], _TRIED_POINTS // len(groups))
        first = rng.integers(points.shape[1] - count + 1)
        points, shares = points[groups, first : first + count], self.shares[groups]
        shares, means = shares / shares.sum(), np.ones(count) @ points / count
        axes = rng.standard_normal((_TRIED_AXES, points.shape[2]))
        tried = min(_TRIED_BLENDS, 2 * points.shape[2])
        one, other = rng.choice(normals, (2, tried))
        blends = one + rng.standard_normal((tried, 1)) * other
        axes = np.vstack([axes, blends[blends.any(axis=1)]])
        if (between := rng.standard_normal(len(groups)) @ (means - shares @ means)).any():
            axes[0] = between
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)

        # Each group's share of the bins between the barycentre's quantiles should be even.
        ranked = _sorted(axes @ points.transpose(0, 2, 1))
        levels = self.resolution.levels(max(np.median(self.sizes), self.resolution.half_step))
        edges = np.tensordot(shares, ranked[:, :, (levels * count).astype(int)], 1)
        edges = edges.astype(ranked.dtype)
        below = np.array([list(map(np.searchsorted, each, edges)) for each in ranked]) / count
        uneven = np.square(np.diff(below - levels, prepend=0, append=0)).sum(axis=2)
        return np.asarray(axes[(np.minimum(self.sizes[groups], count) @ uneven).argmax()])

    def shifts_of_means(self, along: np.ndarray) -> np.ndarray:
        """What takes each group's mean of `along`, (G, m), to the common one: shape (count, 1)."""
        means, shifts = along.mean(axis=1), np.zeros((self.count, 1))
        # The whole way would put a group of one row exactly on the mean, for anyone to see.
        shifts[self.present, 0] = (self.shares @ means - means) * self.sizes / (self.sizes + 0.5)
        return shifts

    def shifts(self, along: np.ndarray, places: np.ndarray) -> tuple[float, float, np.ndarray]:
        """One step for points that lie at `along`, (G, m), on its axis.

        Return the centre and scale of its grid, and every group's shifts at the grid's `places`.
        """
        quantiles = _sorted(along)[:, (_LEVELS * along.shape[1]).astype(int)]
        barycentre = self.shares @ quantiles
        low, centre, high = np.interp([0.1, 0.5, 0.9], _LEVELS, barycentre)
        scale = max((high - low) / 2, np.ptp(quantiles[:, len(_LEVELS) // 2]) / 2) or 1.0
        # The barycentre has an error of its own, and shares a part of each group's.
        common = self.shares**2 @ (1 / self.sizes)
        variances = ((1 - 2 * self.shares) / self.sizes + common).clip(0.0)
        shifts = np.zeros((self.count, len(places)))
        for i, (size, variance) in enumerate(zip(self.sizes, variances, strict=True)):
            levels = self.resolution.levels(size)
            errors = np.sqrt(variance * levels * (1 - levels))
            knots = np.interp(levels, _LEVELS, quantiles[i])
            ways = _way_to(barycentre, knots, levels, _TOLERATED * errors)
            far = (np.abs(ways) > self.resolution.far * scale) & (np.abs(levels - 0.5) > 0.2)
            margins = self.resolution.far_tolerance[0] * errors + self.resolution.far_tolerance[1]
            ways[far] = _way_to(barycentre, knots, levels, margins)[far]
            step = max(_LEAST_STEP, _STEP * size / (size + self.resolution.half_step))
            shifts[self.present[i]] = step * np.interp(centre + scale * places, knots, ways)
        return centre, scale, shifts


def _sorted(values: np.ndarray) -> np.ndarray:
    """`values` in single precision, which is twice as quick to sort, along their last axis."""
    values = values.astype(np.float32)
    values.sort()
    return values


def _way_to(
    barycentre: np.ndarray, knots: np.ndarray, levels: np.ndarray, margins: np.ndarray
) -> np.ndarray:
    """The least shifts that put `knots` within `margins` of their `levels` in the barycentre."""
    return knots.clip(*np.interp([levels - margins, levels + margins], _LEVELS, barycentre)) - knots
