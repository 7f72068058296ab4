"""The mixer that gives every group the same distribution of mixtures, and keeps them continuous.

A row's coordinates get noise, lose their trend with each continuous attribute, and are moved by a
map of the row's group. Its mixture is the one nearest to where it then lies.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from fairaa_dask.mixers.population import Coordinates, Population
from fairaa_dask.mixers.transport.learning import Resolution, learn_map, partitions_of, typical_size
from fairaa_dask.mixers.transport.trends import Trends
from fairaa_dask.numerics.design import reciprocal
from fairaa_dask.numerics.mixing.draws import RowDraws
from fairaa_dask.numerics.mixing.grouping import Grouping
from fairaa_dask.numerics.mixing.span import NearestMixtures, in_span
from fairaa_dask.numerics.mixing.transport import TransportMap
from fairaa_dask.numerics.model import Mixer, Model, StoredArrays
from fairaa_dask.numerics.rows import Rows

_MOST_NOISE = 0.75
"""As a share of the mixtures' variance. With more, a mixture would say little of its row."""

_REACH = 4.0
"""A row counts as no farther from the mean than this times the farthest archetype."""
_ELONGATION = 3.0
"""The moved points spread at most this many times as far along one axis as along another. Else
a step that is small for the long axis would write the group into a short one."""


@dataclass(frozen=True, eq=False)
class Transport(Mixer):
    """Moves each group's rows, in r coordinates, to the groups' barycentre."""

    basis: np.ndarray
    """What turns a row's products with the archetypes into its coordinates: shape (r, K)."""
    stretch: np.ndarray
    """What turns these into the coordinates that are moved, of shape (r, r)."""
    noise_share: float
    """The noise's variance, as a share of that of the plain mixtures."""
    noise: np.ndarray
    """What turns r standard normal numbers into the noise, of shape (r, r)."""
    trends: Trends
    grouping: Grouping
    partitions: tuple[tuple[int, ...], ...]
    """For each partition of the map, the attributes whose groups it crosses."""
    map: TransportMap
    regression: np.ndarray
    """Of shape (r + 1, r). It predicts a row's first coordinates from the moved ones and a 1,
    which takes back some of the noise's error. All groups share it, so it reveals nothing."""
    draws: RowDraws | None

    @classmethod
    def fit(cls, population: Population, resolution: Resolution, smoothing: float) -> Self:
        """Learn the map. `smoothing` scales the noise, which also falls as the groups grow."""
        B, z, w = population.model.A, population.rows.z, population.weights
        Y, r = _within_reach(population.rows.X, B), B.shape[1]
        partitions = partitions_of(population)
        # This is the rate at which the bandwidth of a kernel density estimate falls. In fewer
        # than three dimensions it would fall too fast to cover ties, and in many hardly at all.
        share = smoothing * typical_size(population, partitions) ** (-2 / (np.clip(r, 3, 6) + 4))
        share = min(share, _MOST_NOISE)
        nearest = NearestMixtures(B, population.model.ridge)(Y @ B.T) @ B
        variances, axes = np.linalg.eigh(np.cov(nearest.T, aweights=w, ddof=0).reshape(r, r))
        deviations = np.sqrt(variances.clip(0.0))
        units = _units(deviations, (Y @ axes).std(axis=0))
        stretch, noise = axes / units, np.diag(np.sqrt(share) * deviations / units)

        trends = Trends.fit(Y @ stretch, z, w, population.grouping)
        points, normals = Y @ stretch - trends.at(z), np.linalg.pinv((B - B.mean(0)) @ stretch).T
        learnt, rows, moved = learn_map(population, points, noise, normals, partitions, resolution)
        regression = _regression(moved, Y[rows] @ stretch) @ (axes * units).T
        draws = population.draws if share else None
        parts = trends, population.grouping, partitions, learnt, regression, draws
        return cls(population.basis, stretch, float(share), noise, *parts)

    def apply(self, model: Model) -> Callable[[Rows], np.ndarray]:
        coordinates, B = Coordinates(model, self.basis), in_span(model.A, self.basis)
        nearest, to_products = NearestMixtures(B, model.ridge), self.regression @ B.T

        def mixtures(rows: Rows) -> np.ndarray:
            Y = _within_reach(coordinates(rows), B) @ self.stretch
            if self.grouping.has_bands:
                Y -= self.trends.at(rows.z)
            if self.draws:
                Y += self.draws.normal(rows, len(self.noise)) @ self.noise
            self.map.move(Y, np.array([self.grouping.crossed(rows.z, x) for x in self.partitions]))
            return nearest(Y @ to_products[:-1] + to_products[-1])

        return mixtures

    def sentence(self) -> str:
        moved = "Each group's rows were moved so that all groups have one distribution of mixtures"
        noise = f", after adding noise of {self.noise_share:.1%} of the mixtures' variance"
        return f"{moved}{noise * bool(self.noise_share)}."

    def stored(self) -> tuple[dict[str, Any], StoredArrays]:
        facts = {
            "levels": self.grouping.levels,
            "cuts": self.grouping.cuts,
            "partitions": self.partitions,
            "noise_share": self.noise_share,
            "trend_knots": self.trends.knots,
            "draws": self.draws and asdict(self.draws),
        }
        return facts, {
            "transport_basis": ("span_axis archetype", self.basis),
            "transport_stretch": ("span_axis moved_axis", self.stretch),
            "transport_noise": ("noise_axis moved_axis", self.noise),
            "transport_trend": ("trend_knot moved_axis", self.trends.values),
            "transport_axis": ("transport_step step_term", self.map.axes),
            "transport_partition": ("transport_step", self.map.partitions),
            "transport_start": ("transport_step", self.map.starts),
            "transport_shift": ("step_group step_point", self.map.shifts),
            "transport_regression": ("regression_term span_axis", self.regression),
        }

    @classmethod
    def restored(cls, facts: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        knots = [np.array(each, float) for each in facts["trend_knots"]]
        steps = (arrays[f"transport_{name}"] for name in ("axis", "partition", "start", "shift"))
        return cls(
            basis=arrays["transport_basis"],
            stretch=arrays["transport_stretch"],
            noise_share=facts["noise_share"],
            noise=arrays["transport_noise"],
            trends=Trends(tuple(knots), arrays["transport_trend"]),
            grouping=Grouping.restored(facts),
            partitions=tuple(map(tuple, facts["partitions"])),
            map=TransportMap(*steps),
            regression=arrays["transport_regression"],
            draws=facts["draws"] and RowDraws.restored(facts["draws"]),
        )


def _within_reach(Y: np.ndarray, B: np.ndarray) -> np.ndarray:
    """The points Y, (n, r), with the wildest drawn in towards the archetypes B, (K, r)."""
    reach = _REACH**2 * np.square(B).sum(axis=1).max()
    lengths = np.einsum("ij,ij->i", Y, Y)
    if lengths.max(initial=0.0) <= reach:
        return Y
    return np.asarray(Y * np.sqrt(np.minimum(1.0, reach * reciprocal(lengths)))[:, None])


def _units(of_mixtures: np.ndarray, of_rows: np.ndarray) -> np.ndarray:
    """A unit, (r,), for each axis along which the mixtures and the rows have these deviations."""
    spreads = np.maximum(of_mixtures, of_rows / _ELONGATION)
    longest = spreads.max() or 1.0
    return np.asarray(np.where(spreads > 0, np.minimum(longest, _ELONGATION * spreads), longest))


def _regression(moved: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """The least-squares map, (r + 1, r), from the `moved` points and a 1 to Y. Both are (n, r)."""
    centre, shifts = moved.mean(axis=0), Y - moved
    # Fitting the shifts leaves any direction in which the points do not vary as it is.
    slopes = np.linalg.lstsq(moved - centre, shifts - shifts.mean(axis=0), rcond=1e-6)[0]
    return np.vstack([np.eye(len(centre)) + slopes, shifts.mean(axis=0) - centre @ slopes])
