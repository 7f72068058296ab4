"""The mixer that gives every group the same distribution of mixtures, and keeps them continuous.

A row's coordinates get noise, lose their trend with each continuous attribute, and are moved by a
map of the row's group. Its mixture is the one nearest to where it then lies.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from fairaa_dask.mixers.population import Coordinates, Population
from fairaa_dask.mixers.transport.learning import learn_map, partitions_of, typical_size
from fairaa_dask.mixers.transport.trends import Trends
from fairaa_dask.numerics.draws import RowDraws
from fairaa_dask.numerics.grouping import Grouping
from fairaa_dask.numerics.model import Mixer, Model, StoredArrays
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.numerics.span import NearestMixtures
from fairaa_dask.numerics.transport import TransportMap

_MOST_NOISE = 4.0
"""As a multiple of the mixtures' variance. More would leave nothing of a row but its noise."""


@dataclass(frozen=True, eq=False)
class Transport(Mixer):
    """Moves each group's rows, in r coordinates, to the groups' barycentre."""

    basis: np.ndarray
    """What turns a row's products with the archetypes into its coordinates: shape (r, K)."""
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
    """Of shape (r + 1, r). It predicts a row's coordinates from the moved ones and a 1, which
    takes back some of the noise's error. It is the same for all groups, and so reveals nothing."""
    draws: RowDraws | None

    @classmethod
    def fit(cls, population: Population, smoothing: float = 0.0) -> Self:
        """Learn the map. `smoothing` scales the noise, which also falls as the groups grow."""
        Y, z, w = population.rows.X, population.rows.z, population.weights
        B, r = population.model.A, Y.shape[1]
        partitions = partitions_of(population)
        # This is the rate at which the bandwidth of a kernel density estimate falls.
        share = smoothing * typical_size(population, partitions) ** (-2 / (r + 4))
        share = min(share, _MOST_NOISE)
        nearest = NearestMixtures(B, population.model.ridge)(Y @ B.T) @ B
        variances, axes = np.linalg.eigh(np.cov(nearest.T, aweights=w, ddof=0).reshape(r, r))
        noise = axes * np.sqrt(share * variances.clip(0.0)) @ axes.T

        trends = Trends.fit(Y, z, w, population.grouping)
        learnt, rows, moved = learn_map(population, Y - trends.at(z), noise, partitions)
        regression = _regression(moved, Y[rows])
        draws = population.draws if share else None
        parts = trends, population.grouping, partitions, learnt, regression, draws
        return cls(population.basis, float(share), noise, *parts)

    def apply(self, model: Model) -> Callable[[Rows], np.ndarray]:
        coordinates, B = Coordinates(model, self.basis), model.A @ model.A.T @ self.basis.T
        nearest, to_products = NearestMixtures(B, model.ridge), self.regression @ B.T

        def mixtures(rows: Rows) -> np.ndarray:
            Y = coordinates(rows)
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
            "transport_noise": ("noise_axis span_axis", self.noise),
            "transport_trend": ("trend_knot span_axis", self.trends.values),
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
            noise_share=facts["noise_share"],
            noise=arrays["transport_noise"],
            trends=Trends(tuple(knots), arrays["transport_trend"]),
            grouping=Grouping.restored(facts),
            partitions=tuple(map(tuple, facts["partitions"])),
            map=TransportMap(*steps),
            regression=arrays["transport_regression"],
            draws=facts["draws"] and RowDraws.restored(facts["draws"]),
        )


def _regression(moved: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """The least-squares map, (r + 1, r), from the `moved` points and a 1 to Y. Both are (n, r)."""
    centre, shifts = moved.mean(axis=0), Y - moved
    # Fitting the shifts leaves any direction in which the points do not vary as it is.
    slopes = np.linalg.lstsq(moved - centre, shifts - shifts.mean(axis=0), rcond=1e-6)[0]
    return np.vstack([np.eye(len(centre)) + slopes, shifts.mean(axis=0) - centre @ slopes])
