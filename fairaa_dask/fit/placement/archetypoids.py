"""Archetypoids: archetypes that are real rows."""

from dataclasses import replace

import numpy as np

from fairaa_dask.errors import DataChangedError, InputError
from fairaa_dask.fit.options import CoreOptions
from fairaa_dask.fit.placement.hull import Placement
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.result import FitResult, Fitted
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder import logged
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.passes.archetypoids import NumberedRowsScan
from fairaa_dask.passes.reader import Reader
from fairaa_dask.records.accommodation import RivalRows
from fairaa_dask.solvers import Solver, archetypoids


class OnRows(Placement):
    """Each archetype is one row of X, so each row of C has a single 1."""

    def check(self, data: Data) -> None:
        filled = (data.provenance.conversion or {}).get("values_filled")
        if filled and not data.provenance.has_gaps:
            raise InputError(
                "An archetypoid must be a row without gaps, and this store does not record which "
                "of its values were filled. Convert the table again."
            )

    def solver(self, core: CoreOptions) -> Solver:
        return archetypoids

    def reported(
        self, results: list[FitResult], fits: list[Fitted], prepared: Prepared, reader: Reader
    ) -> list[FitResult]:
        """Return the results with their rows' own values, and with how well other rows serve."""
        reported = []
        for result, each in zip(self._exact(results, fits, prepared, reader), fits, strict=True):
            assert result.training is not None
            with one_blas_thread():
                cost = archetypoids.cost_of_rival_rows(result.training.problem, each.solution)
            reported.append(replace(result, rival_rows=None if cost is None else RivalRows(cost)))
        return reported

    def _exact(
        self, results: list[FitResult], fits: list[Fitted], prepared: Prepared, reader: Reader
    ) -> list[FitResult]:
        """Give archetypoids that were fitted under `log` the values that their rows have.

        Undoing the logarithm would change the last digits, so this takes one more read.
        """
        if not (log := reader.data.log):
            return results
        source, points = prepared.source, [each.solution.point for each in fits]
        given = Reader(
            replace(reader.data, log=()), source.attributes, reader.progress, source.row_filter
        )
        scans = [NumberedRowsScan(point.C.indices) for point in points]
        found, exact = given.scan(scans, "score", "fetching the archetypoids' rows"), []
        for result, point, rows in zip(results, points, found, strict=True):
            X = rows.X[np.nonzero(point.C.indices[:, None] == rows.ids)[1]]
            if len(X) < len(point.A) or not np.allclose(logged(X, log), point.archetypes, atol=0):
                raise DataChangedError("The data have changed since they were first read.")
            outcome = replace(result.outcome, n_passes=result.outcome.n_passes + 1)
            exact.append(replace(result, archetypes=X.astype(np.float64), outcome=outcome))
        return exact
