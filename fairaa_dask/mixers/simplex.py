"""The two mixers that only solve for the nearest mixture: plainly, or with equal group means."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fairaa_dask.mixers.population import Population
from fairaa_dask.numerics.model import Mixer, Model
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.s_update import SUpdate


@dataclass(frozen=True)
class EqualMeans(Mixer):
    """The solver's own mixtures, in which the multipliers shift each group by its own amount."""

    draws = None

    @classmethod
    def fit(cls, population: Population) -> Self:
        """Return the mixer, for which the solver has found all there is to learn."""
        return cls()

    def apply(self, model: Model) -> Callable[[Rows], np.ndarray]:
        s_update = SUpdate(model)
        return lambda rows: s_update.mix(rows)[0][:, : len(model.A)]

    def sentence(self) -> str:
        return "Each group was shifted as a whole, so that all have the same mean mixture."


@dataclass(frozen=True)
class Plain(Mixer):
    """Each row's nearest mixture, which does not depend on its group."""

    draws = None

    @classmethod
    def fit(cls, population: Population) -> Self:
        """Return the mixer, which learns nothing."""
        return cls()

    def apply(self, model: Model) -> Callable[[Rows], np.ndarray]:
        return EqualMeans().apply(model.without_fairness())

    def sentence(self) -> str:
        return "Each row has its nearest mixture, whatever its group."
