"""The driver: it runs one solver for any number of models, and one read of X serves them all."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairaa_dask.errors import DataChangedError
from fairaa_dask.execution.preflight import check_writing
from fairaa_dask.fit.checkpoint import Checkpoint
from fairaa_dask.fit.checkpoint_format import Run
from fairaa_dask.fit.mixing.residuals import with_exact_errors
from fairaa_dask.fit.mixing.stage import mix
from fairaa_dask.fit.options import ModelOptions
from fairaa_dask.fit.preparation import Prepared
from fairaa_dask.fit.result import FitResult, Fitted
from fairaa_dask.inputs.recipe import logged
from fairaa_dask.passes.archetypoids import NumberedRowsScan
from fairaa_dask.passes.gradient_steps import LostSError, SFolder
from fairaa_dask.passes.reader import MemoryReader, Reader
from fairaa_dask.solvers import SOLVERS, Solver, archetypoids, pgd
from fairaa_dask.solvers.problem import Pass, Problem, Solution, Steps

_SECONDS_BETWEEN_SAVES = 1.0
"""For iterations on rows in memory, which take less time than a save."""
_SHARED_FOLDER = (
    "The gradient solver keeps S in the checkpoint, or else in `work_dir`, "
    "so every worker must see that place."
)


def solver_for(model: ModelOptions) -> Solver:
    """The solver that these options ask for."""
    return archetypoids if model.archetypoids else SOLVERS[model.solver]


def run_solver(
    solver: Solver, problems: Sequence[Problem], reader: Reader, checkpoint: Checkpoint
) -> list[tuple[Solution, int]]:
    """Solve problems that share their data. Return each solution with the reads it took."""
    if solver is pgd and not problems[0].base.complete:
        runs = _run_storing_S(problems, reader, checkpoint)
    else:
        runs = _begun(solver, problems, reader, checkpoint)
        loops = [solver.solve(each, run.state) for each, run in zip(problems, runs, strict=True)]
        runs = _run(solver, problems, runs, loops, reader, checkpoint)
    return [(run.solution, run.reads) for run in runs if run.solution]


def _run_storing_S(
    problems: Sequence[Problem], reader: Reader, checkpoint: Checkpoint
) -> list[Run]:
    """Run the gradient solver, which keeps the S of data larger than memory in a folder."""
    with checkpoint.s_location() as location:
        if not reader.data.X.on_driver:
            check_writing(f"{location.parent}/S", location.parent, _SHARED_FOLDER)
        while True:
            runs, loops = _begun(pgd, problems, reader, checkpoint), []
            for i, run in enumerate(runs):
                resumed = len(run.state.losses), location.place(i, run.s_location)
                folder = SFolder(
                    location.place(i), reader.data.edges, location.spare_states, resumed
                )
                loops.append(pgd.solve(problems[i], run.state, folder))
            runs = [replace(run, s_location=location.name) for run in runs]
            try:
                return _run(pgd, problems, runs, loops, reader, checkpoint)
            except LostSError as error:
                if not checkpoint.distrust(error):  # else an earlier state's S may be whole
                    raise


def _begun(
    solver: Solver, problems: Sequence[Problem], reader: Reader, checkpoint: Checkpoint
) -> list[Run]:
    """Each model's progress as the checkpoint has it, or else its start."""
    if not (runs := checkpoint.restore()):
        runs = [Run(solver.start(problem), reader.reads) for problem in problems]
        checkpoint.save(runs)
    return runs


def _run(
    solver: Solver,
    problems: Sequence[Problem],
    runs: list[Run],
    loops: Sequence[Steps[Solution]],
    stored: Reader,
    checkpoint: Checkpoint,
) -> list[Run]:
    """Advance every model's loop to its solution, and save the states on the way."""
    if runs[0].solution is not None:
        return runs
    reader = reader_of(problems[0], stored)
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
            status if runs[1:] else solver.describe(problems[0], runs[0].state),
        )

    ends = _serve(dict(enumerate(loops)), reader)
    runs = [
        Run(run.state, ends[i][1] or run.reads, solution=ends[i][0]) for i, run in enumerate(runs)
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
        title = next(iter(passes.values())).title
        results = reader.scan([each.scan for each in passes.values()], "pass", title)
        answers, reads = dict(zip(passes, results, strict=True)), reader.reads


def _going(runs: list[Run]) -> list[int]:
    return [i for i, run in enumerate(runs) if not run.state.done]


def reader_of(problem: Problem, stored: Reader) -> Reader | MemoryReader:
    """What serves passes: the sample if that is all the rows, and otherwise the stored data."""
    return MemoryReader(problem.base.rows, stored) if problem.base.complete else stored


def finished(
    models: Sequence[ModelOptions],
    problems: Sequence[Problem],
    solved: Sequence[tuple[Solution, int]],
    prepared: Prepared,
    reader: Reader,
    *,
    from_sample: bool,
) -> list[Fitted]:
    """Take what `run_solver` gave through any further reads: for the error, and for mixers."""
    fitted = []
    for problem, (solution, reads) in zip(problems, solved, strict=True):
        model = problem.model(solution.point, solution.ridge)
        model = replace(model, outliers=prepared.outlier_rule)
        rss = max(0.0, solution.sums.rss(problem.tss, model.A))
        fitted.append(Fitted(model, solution, rss, reads))
    fitted = with_exact_errors(fitted, prepared.tss, reader_of(problems[0], reader))
    return mix(fitted, models, prepared, reader, from_sample=from_sample)


def with_values_as_given(
    results: Sequence[FitResult], fitted: Sequence[Fitted], prepared: Prepared, stored: Reader
) -> list[FitResult]:
    """Give archetypoids that were fitted under `log` the values that their rows have in the source.

    Undoing the logarithm would change the last digits, so this takes one more read.
    """
    data, points = stored.data, [each.solution.point for each in fitted]
    reader = Reader(replace(data, log=()), prepared.attributes, stored.progress, prepared.policy)
    scans = [NumberedRowsScan(point.C.indices) for point in points]
    found, exact = reader.scan(scans, "score", "fetching the archetypoids' rows"), []
    for result, point, rows in zip(results, points, found, strict=True):
        X = rows.X[np.nonzero(point.C.indices[:, None] == rows.ids)[1]]
        if len(X) < len(point.A) or not np.allclose(logged(X, data.log), point.archetypes, atol=0):
            raise DataChangedError("The data have changed since they were first read.")
        outcome = replace(result.outcome, n_passes=result.outcome.n_passes + 1)
        exact.append(replace(result, archetypes=X.astype(np.float64), outcome=outcome))
    return exact
