"""The drivers, which serve a solver's passes and save its states."""

from fairaa_dask.fit.drivers.base import Driver
from fairaa_dask.fit.drivers.gradient import GradientDriver
from fairaa_dask.solvers import Solver, pgd

_OWN_DRIVERS: dict[Solver, type[Driver]] = {pgd: GradientDriver}
"""The solvers that need more than passes and a saved state."""


def driver_of(solver: Solver) -> Driver:
    """Return the driver that runs this solver."""
    return _OWN_DRIVERS.get(solver, Driver)(solver)
