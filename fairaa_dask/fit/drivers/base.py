"""The driver: it runs one solver for any number of models, and one read of X serves them all."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fairaa_dask.fit.checkpoint import Checkpoint
from fairaa_dask.fit.checkpoint_format import Run
from fairaa_dask.fit.mixing.residuals import with_exact_errors
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.result import Fitted
from fairaa_dask.passes.reader import MemoryReader, Reader
from fairaa_dask.solvers import Solver
from fairaa_dask.solvers.problem import Pass, Problem, Solution, Steps

_SECONDS_BETWEEN_SAVES = 1.0
"""For iterations on rows in memory, which take less time than a save."""


@dataclass(frozen=True)
class Driver:
    """Runs a solver on problems that share their data, and keeps its states in a checkpoint."""

    solver: Solver

    def fits(
        self,
        problems: Sequence[Problem],
        prepared: Prepared,
        reader: Reader,
        checkpoint: Checkpoint,
    ) -> list[Fitted]:
        """Solve the problems. Return each model with its error and its reads."""
        fits = []
        for problem, run in zip(problems, self._solved(problems, reader, checkpoint), strict=True):
            assert run.solution is not None
            model = problem.model(run.solution.point, run.solution.ridge)
            model = replace(model, outliers=prepared.outliers.rule)
            rss = max(0.0, run.solution.sums.rss(problem.tss, model.A))
            fits.append(Fitted(model, run.solution, rss, run.reads, unscored=problem.scored_later))
        return with_exact_errors(fits, prepared.core.tss, _reader_of(problems[0], reader))

    def _solved(
        self, problems: Sequence[Problem], reader: Reader, checkpoint: Checkpoint
    ) -> list[Run]:
        """Each model's run, taken to its solution."""
        runs = self._begun(problems, reader, checkpoint)
        loops = [self.solver.solve(x, run.state) for x, run in zip(problems, runs, strict=True)]
        return self._advanced(problems, runs, loops, reader, checkpoint)

    def _begun(
        self, problems: Sequence[Problem], reader: Reader, checkpoint: Checkpoint
    ) -> list[Run]:
        """Each model's progress as the checkpoint has it, or else its start."""
        if not (runs := checkpoint.restore()):
            runs = [Run(self.solver.start(problem), reader.reads) for problem in problems]
            checkpoint.save(runs)
        return runs

    def _advanced(
        self,
        problems: Sequence[Problem],
        runs: list[Run],
        loops: Sequence[Steps[Solution]],
        stored: Reader,
        checkpoint: Checkpoint,
    ) -> list[Run]:
        """Advance every model's loop to its solution, and save the states on the way."""
        if runs[0].solution is not None:
            return runs
        reader = _reader_of(problems[0], stored)
        save_due = 0.0
        while going := _going(runs):
            for i, (state, _) in _serve({i: loops[i] for i in going}, reader).items():
                runs[i] = replace(runs[i], state=state, reads=reader.reads)
            if reader is stored or time.monotonic() > save_due or not _going(runs):
                checkpoint.save(runs)
                save_due = time.monotonic() + _SECONDS_BETWEEN_SAVES
            status = f"{len(runs) - len(_going(runs))} of {len(runs)} models done"
            stored.progress.iteration(
                len(runs[going[0]].state.losses),
                status if runs[1:] else self.solver.describe(problems[0], runs[0].state),
            )

        ends = _serve(dict(enumerate(loops)), reader)
        runs = [
            Run(run.state, ends[i][1] or run.reads, solution=ends[i][0])
            for i, run in enumerate(runs)
        ]
        if any(reads for _, reads in ends.values()):  # the solutions cost passes of their own
            checkpoint.save(runs)
        return runs


def _serve(
    loops: Mapping[int, Steps[Solution]], reader: Reader | MemoryReader
) -> dict[int, tuple[Any, int]]:
    """Advance each loop to its next state or its solution, with one read for all their passes.

    Each comes with the count of reads after its last pass, or with 0 if it needed no pass.
    """
    reached: dict[int, tuple[Any, int]] = {}
    answers: dict[int, Any] = dict.fromkeys(loops)
    reads = 0
    while True:
        passes: dict[int, Pass] = {}
        for i, answer in answers.items():
            try:
                step = loops[i].send(answer)
            except StopIteration as end:
                step = end.value
            if isinstance(step, Pass):
                passes[i] = step
            else:
                reached[i] = step, reads
        if not passes:
            return reached
        # Models that share their data begin together, and so ask for the same parts in step.
        first, scans = next(iter(passes.values())), [each.scan for each in passes.values()]
        assert all(each.part == first.part for each in passes.values())
        results = reader.scan(scans, first.stage, first.title, first.part)
        answers, reads = dict(zip(passes, results, strict=True)), reader.reads


def _going(runs: list[Run]) -> list[int]:
    return [i for i, run in enumerate(runs) if not run.state.done]


def _reader_of(problem: Problem, stored: Reader) -> Reader | MemoryReader:
    """What serves passes: the sample if that is all the rows, and otherwise the stored data."""
    return MemoryReader(problem.base.rows, stored) if problem.base.complete else stored
