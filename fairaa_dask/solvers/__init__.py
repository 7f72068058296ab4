"""The solvers, and the protocol by which one driver runs either of them.

A solver never reads data. Its `solve` is a generator that yields each `Pass` it needs, and is sent
that pass's result, so one read can serve many models. After each iteration it yields its state,
from which a later run can go on.
"""

from typing import Any, Protocol

from fairaa_dask.solvers import few_pass, pgd
from fairaa_dask.solvers.problem import Problem, Solution, Steps


class Solver(Protocol):
    """What a solver's module provides. Its states are frozen, and have `losses` and `done`."""

    MAX_ITER: int
    """The default limit on iterations over all rows."""

    def start(self, problem: Problem) -> Any:
        """The state before the first iteration, found on the sample."""

    def solve(self, problem: Problem, state: Any) -> Steps[Solution]:
        """Iterate from `state` until it is done, and return the solution."""

    def describe(self, problem: Problem, state: Any) -> str:
        """A few words on how far the state has come, for the display of progress."""


SOLVERS: dict[str, Solver] = {"auto": few_pass, "pgd": pgd}
"""By the value of the estimators' `solver`."""
