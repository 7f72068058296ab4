"""The steps that a placement may change, and the usual placement."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from fairaa_dask.errors import DataWarning
from fairaa_dask.fit.options import CoreOptions
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.result import FitResult, Fitted
from fairaa_dask.inputs.data import Data
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.passes.reader import Reader
from fairaa_dask.solvers import SOLVERS, Solver
from fairaa_dask.solvers.enclosing.evidence import purity
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample


class Placement(ABC):
    """A rule for where the archetypes lie."""

    def check(self, data: Data) -> None:  # noqa: B027 (most placements suit any data)
        """Refuse, before any read, data on which the archetypes cannot be placed so."""

    @abstractmethod
    def solver(self, core: CoreOptions) -> Solver:
        """Return the solver that places the archetypes."""

    def moved(self, problem: Problem, sample: Sample, A: np.ndarray) -> np.ndarray:
        """Return where the archetypes of a refit go, once it has found A, (K, d), in the hull."""
        return A

    @abstractmethod
    def reported(
        self, results: list[FitResult], fits: list[Fitted], prepared: Prepared, reader: Reader
    ) -> list[FitResult]:
        """Return the results of these fits as the user gets them."""


class InHull(Placement):
    """Each archetype is a mixture of rows, A = CX."""

    def solver(self, core: CoreOptions) -> Solver:
        return SOLVERS[core.solver]

    def reported(
        self, results: list[FitResult], fits: list[Fitted], prepared: Prepared, reader: Reader
    ) -> list[FitResult]:
        """Remark on each fit whose archetypes seem to fall short of the rows' sources."""
        with one_blas_thread():
            return [each if each.spec.core.kernel else _judged(each) for each in results]


def _judged(result: FitResult) -> FitResult:
    assert result.training is not None
    if (share := purity(result.training.problem, result.model.A)) is None:
        return result
    remark = (
        f"The rows pile up on the faces of the simplex of {len(result.archetypes)} archetypes and "
        "leave its corners empty, so the sources may lie outside the data: these archetypes seem "
        f"to be only {share:.0%} pure. `enclose=True` looks for the sources themselves."
    )
    warnings.warn(remark, DataWarning, stacklevel=2)
    return replace(result, remark=remark)
