"""The usual placement, whose methods are the steps that another one may change."""

from fairaa_dask.fit.options import CoreOptions
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.result import FitResult, Fitted
from fairaa_dask.inputs.data import Data
from fairaa_dask.passes.reader import Reader
from fairaa_dask.solvers import SOLVERS, Solver


class InHull:
    """Each archetype is a mixture of rows, A = CX."""

    def check(self, data: Data) -> None:
        """Refuse, before any read, data on which the archetypes cannot be placed so."""

    def solver(self, core: CoreOptions) -> Solver:
        return SOLVERS[core.solver]

    def refined(self, fits: list[Fitted], prepared: Prepared, reader: Reader) -> list[Fitted]:
        """Return the solver's models as the mixers get them."""
        return fits

    def reported(
        self, results: list[FitResult], fits: list[Fitted], prepared: Prepared, reader: Reader
    ) -> list[FitResult]:
        """Return the results of these fits as the user gets them."""
        return results
