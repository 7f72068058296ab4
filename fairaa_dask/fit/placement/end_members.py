"""End members: archetypes that are not made of rows, since they enclose them or are known."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from fairaa_dask.errors import DataWarning
from fairaa_dask.fit.options import CoreOptions
from fairaa_dask.fit.placement.hull import Placement
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.result import FitResult, Fitted
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.known_archetypes import KnownArchetypes
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.passes.reader import Reader
from fairaa_dask.records.names import checked_names
from fairaa_dask.solvers import Solver, enclosing, standing
from fairaa_dask.solvers.enclosing.evidence import shows_faces
from fairaa_dask.solvers.problem import Problem
from fairaa_dask.solvers.sample import Sample

_ENCLOSING = "The archetypes enclose the rows. They are not made of rows, so they have no members."
_UNDETERMINED = "The archetypes are not made of rows, so they have no members."
_KNOWN = "The archetypes were given. They are not made of rows, so they have no members."


class Enclosing(Placement):
    """The archetypes are the corners of the simplex under which the rows are likeliest."""

    def solver(self, core: CoreOptions) -> Solver:
        return enclosing

    def moved(self, problem: Problem, sample: Sample, A: np.ndarray) -> np.ndarray:
        return enclosing.enclosed(problem, sample, A)

    def reported(
        self, results: list[FitResult], fits: list[Fitted], prepared: Prepared, reader: Reader
    ) -> list[FitResult]:
        """Say if the rows do not determine the corners. A sweep expects that of most K."""
        remarked = []
        for result in results:
            assert result.training is not None
            with one_blas_thread():
                determined = shows_faces(result.training.problem, result.model.A)
            doubt = (
                f"The rows do not end at the faces of a simplex with {len(result.archetypes)} "
                "corners, so they hardly determine these archetypes. Try another number of "
                "archetypes, or leave out `enclose`."
            )
            if not determined and len(results) == 1:
                warnings.warn(doubt, DataWarning, stacklevel=2)
            remark = _ENCLOSING if determined else f"{_UNDETERMINED} {doubt}"
            remarked.append(replace(result, remark=remark))
        return remarked


@dataclass(frozen=True)
class Known(Placement):
    """The user gave the archetypes, and the fit finds only the mixtures."""

    given: KnownArchetypes

    def check(self, data: Data) -> None:
        checked_names(self.given.names, len(self.given.values))

    def solver(self, core: CoreOptions) -> Solver:
        return standing

    def moved(self, problem: Problem, sample: Sample, A: np.ndarray) -> np.ndarray:
        assert isinstance(problem.init, np.ndarray), "a refit starts from the known archetypes"
        return problem.init

    def reported(
        self, results: list[FitResult], fits: list[Fitted], prepared: Prepared, reader: Reader
    ) -> list[FitResult]:
        """Give the archetypes their names, and their values to the last digit."""
        values = self.given.matched(reader.data.feature_names, reader.data.X.shape[1])
        values = np.where(np.isnan(prepared.core.feature_map.centre), np.nan, values)
        exact = [replace(each, archetypes=values, remark=_KNOWN) for each in results]
        return [each.named(self.given.names) for each in exact]
