"""From estimators and data to fitted estimators."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from fairaa_dask.errors import InputError
from fairaa_dask.estimators import validation
from fairaa_dask.estimators.checkpoints import checkpointing
from fairaa_dask.estimators.fitted import Fitted, Training
from fairaa_dask.estimators.fitting import measured_errors, run_solver
from fairaa_dask.estimators.mixtures import Mixtures
from fairaa_dask.estimators.options import data_options, model_options
from fairaa_dask.io.data import Data
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.passes.preflight import check_cluster
from fairaa_dask.passes.staging import stage
from fairaa_dask.progress import Progress
from fairaa_dask.solvers import SOLVERS

if TYPE_CHECKING:
    from fairaa_dask.estimators.base import Archetypes


@contextmanager
def fitted_together(
    estimators: Sequence["Archetypes"], data: Data, *, reads_again: bool = False
) -> Iterator[None]:
    """Fit estimators that differ only in their `ModelOptions`, sharing every read of X.

    The checkpoint, and a copy of the data if one was needed, are held until the block ends, so
    that saving can use them. If the block `reads_again`, that read is the one which compares the
    data with a finished checkpoint.
    """
    first = estimators[0]
    options, progress = data_options(first.get_params()), Progress(bool(first.verbose))
    models = [model_options(estimator.get_params()) for estimator in estimators]
    if first._fair and not data.attributes:
        raise InputError(
            f"{type(first).__name__} needs the attribute to hide: pass sensitive_features "
            "(--sensitive). For plain archetypal analysis, use AA or KernelAA."
        )
    for model in models:
        validation.check_shapes(data, options, model)
    validation.warn_of_absent_chunks(data)
    check_cluster(data)

    with (
        checkpointing(first.get_params(), data, options, models, progress) as checkpoint,
        closing(stage(data, first.work_dir, progress)) as staged,
    ):
        with one_blas_thread():
            prepared, reader = checkpoint.prepare(staged)
            problems = [prepared.problem(model) for model in models]
            solutions = run_solver(SOLVERS[models[0].solver], problems, reader, checkpoint)
            errors = measured_errors(problems, [each for each, _ in solutions], reader)
        if not reads_again:
            checkpoint.verify()
        recipes = []
        for i, (estimator, problem) in enumerate(zip(estimators, problems, strict=True)):
            solution, reads = solutions[i]
            reads = reader.reads if i in errors else reads
            fitted = Fitted.of(data, prepared, problem, solution, reads, errors.get(i))
            fitted = replace(fitted, notes=fitted.notes | checkpoint.notes)
            recipes.append(
                Mixtures(fitted.model, prepared.reader(data, Progress()), first.work_dir, staged)
            )
            estimator._adopt(fitted, recipes[-1], Training(prepared, problem))
        try:
            yield
        finally:
            for recipe in recipes:
                recipe.staged = None
