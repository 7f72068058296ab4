"""Running solvers: one read of X serves every model that is still going."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from fairaa_dask.estimators import pgd_run
from fairaa_dask.estimators.checkpoint_format import Run
from fairaa_dask.estimators.checkpoints import Checkpoint, Shelf
from fairaa_dask.io.generations import LostGenerationError
from fairaa_dask.numerics.spaces import LinearSpace
from fairaa_dask.passes.preflight import check_writing
from fairaa_dask.passes.reader import Reader
from fairaa_dask.passes.residuals import ResidualScan
from fairaa_dask.solvers import few_pass
from fairaa_dask.solvers.problem import Problem, Solution

_RESOLVED_SHARE = 1e-7
"""An error of at least this share of TSS keeps seven digits when it is found by subtraction."""
_SECONDS_BETWEEN_SAVES = 1.0
"""For gradient steps on rows in memory, which take less time than a save."""
_SHARED_SHELF = (
    "The gradient solver keeps S in the checkpoint, or else in --work-dir (work_dir in Python), "
    "so every worker must see that place."
)


def solve(
    problems: Sequence[Problem], solver: str, reader: Reader, checkpoint: Checkpoint
) -> list[tuple[Solution, int]]:
    """Solve problems that share their data. Return each solution with the reads it took."""
    return (_by_gradients if solver == "pgd" else _in_few_passes)(problems, reader, checkpoint)


def measured_errors(
    problems: Sequence[Problem], solutions: Sequence[Solution], reader: Reader
) -> dict[int, float]:
    """The RSS, by position, of each linear model for which TSS − (what it explains) is too coarse.

    One wild value can make TSS so large that its rounding exceeds the whole error. Summing the
    residuals themselves then takes one more read, unless the sample is all the rows.
    """
    base = problems[0].base
    scans = {
        i: ResidualScan(problem.model(solution.point, solution.ridge))
        for i, (problem, solution) in enumerate(zip(problems, solutions, strict=True))
        if isinstance(base.space, LinearSpace)
        if solution.sums.rss(problem.tss, solution.point.A) < _RESOLVED_SHARE * problem.tss
    }
    if base.complete or not scans:
        return {i: scan.over(base.rows) for i, scan in scans.items()}
    found = reader.scan(list(scans.values()), "score", "summing the residuals")
    return dict(zip(scans, found, strict=True))


def _in_few_passes(
    problems: Sequence[Problem], reader: Reader, checkpoint: Checkpoint
) -> list[tuple[Solution, int]]:
    runs = _begin(few_pass.start, problems, reader, checkpoint)
    while going := _going(runs):
        scans = [few_pass.request(problems[i], runs[i].state) for i in going]
        base, iteration = problems[0].base, len(runs[going[0]].state.losses) + 1
        if base.complete:
            findings = [scan.over(base.rows) for scan in scans]
        else:
            findings = reader.scan(scans, "pass", f"pass {iteration}")
        for i, found in zip(going, findings, strict=True):
            runs[i] = Run(few_pass.advance(problems[i], runs[i].state, found), reader.reads)
        checkpoint.save(runs)
        first = few_pass.solution(problems[0], runs[0].state)
        reader.progress.iteration(iteration, _tally(runs) or describe(problems[0], first))
    return [
        (few_pass.solution(problem, run.state), run.reads)
        for problem, run in zip(problems, runs, strict=True)
    ]


def _by_gradients(
    problems: Sequence[Problem], reader: Reader, checkpoint: Checkpoint
) -> list[tuple[Solution, int]]:
    with nullcontext(Shelf("", "")) if problems[0].base.complete else checkpoint.shelf() as shelf:
        if shelf.parent and not reader.data.X.on_driver:
            check_writing(f"{shelf.parent}/S", shelf.parent, _SHARED_SHELF)
        runs = None
        while runs is None:
            try:
                runs = _descend(problems, reader, checkpoint, shelf)
            except LostGenerationError as error:
                if not checkpoint.distrust(error):
                    raise
        if runs[0].solution is None:
            jobs = [pgd_run.Job(p, run.state, "") for p, run in zip(problems, runs, strict=True)]
            ends = zip(runs, pgd_run.finish(jobs, reader), strict=True)
            runs = [Run(run.state, reads, solution=solution) for run, (solution, reads) in ends]
            checkpoint.save(runs)
    return [(run.solution, run.reads) for run in runs if run.solution]


def _descend(
    problems: Sequence[Problem], reader: Reader, checkpoint: Checkpoint, shelf: Shelf
) -> list[Run]:
    runs, due = _begin(pgd_run.start, problems, reader, checkpoint), 0.0
    while going := _going(runs):
        jobs = [
            pgd_run.Job(problems[i], runs[i].state, shelf.place(i), shelf.place(i, runs[i].shelf))
            for i in going
        ]
        for i, state in zip(going, pgd_run.iterate(jobs, reader), strict=True):
            runs[i] = Run(state, reader.reads, shelf.name)
        if not problems[0].base.complete or time.monotonic() > due or not _going(runs):
            checkpoint.save(runs)
            due = time.monotonic() + _SECONDS_BETWEEN_SAVES
        for i in going:
            pgd_run.release(runs[i].state, shelf.place(i), spare=shelf.spare_states)
        losses = runs[going[0]].state.losses
        reader.progress.iteration(len(losses), _tally(runs) or f"objective {losses[-1]:.7g}")
    return runs


def _begin(
    start: Callable[[Problem], Any],
    problems: Sequence[Problem],
    reader: Reader,
    checkpoint: Checkpoint,
) -> list[Run]:
    if (runs := checkpoint.restore()) is None:
        runs = [Run(start(problem), reader.reads) for problem in problems]
        checkpoint.save(runs)
    return runs


def _going(runs: list[Run]) -> list[int]:
    return [i for i, run in enumerate(runs) if not run.state.done]


def _tally(runs: list[Run]) -> str | None:
    return f"{len(runs) - len(_going(runs))} of {len(runs)} models done" if runs[1:] else None


def describe(problem: Problem, solution: Solution) -> str:
    observed = problem.base.observed
    gap = f", gap {observed.gap(solution.sums.group_sums):.2g}" if observed.levels else ""
    return f"objective {solution.losses[-1]:.7g}{gap}"
