"""A whole fit: check the settings, prepare the data, run the solver, and build the result."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from fairaa_dask.execution.preflight import check_cluster
from fairaa_dask.execution.staging import stage
from fairaa_dask.fit import validation
from fairaa_dask.fit.checkpoint import checkpointing
from fairaa_dask.fit.checkpoint_format import predates_defaults
from fairaa_dask.fit.driver import finished, run_solver, solver_for, with_values_as_given
from fairaa_dask.fit.mixtures import Mixtures
from fairaa_dask.fit.options import ReadOptions, Spec, data_options, model_options
from fairaa_dask.fit.result import FitResult, Invocation, Training
from fairaa_dask.fit.transform import with_logarithms
from fairaa_dask.inputs.data import Data
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.progress import Progress


def fit(spec: Spec, data: Data) -> FitResult:
    """Fit one model. If the data are in memory, the result holds S and lets go of them."""
    with fit_together([spec], data) as (result,):
        return result.with_rows_in_memory()


@contextmanager
def fit_together(
    specs: Sequence[Spec],
    data: Data,
    *,
    invocation: Invocation = Invocation(),  # noqa: B008 (it is frozen)
    reads_again: bool = False,
    from_sample: bool = False,
) -> Iterator[list[FitResult]]:
    """Fit models that differ only in their `ModelOptions`, sharing every read of X.

    The checkpoint, and a copy of the data if one was needed, are held until the block ends, so
    that saving can use them. If the block `reads_again`, that read is the one which compares the
    data with a finished checkpoint. With `from_sample`, `equalize="auto"` makes no read.
    """
    infers = not predates_defaults(specs[0].params["checkpoint"])
    specs = [spec.for_data(data, infers=infers) for spec in specs]
    params = specs[0].params
    options, progress = data_options(params), Progress(bool(params["verbose"]))
    models = [model_options(spec.params) for spec in specs]
    validation.check_before_reading(specs[0], data, options, models)
    data, models = with_logarithms(data.with_na(params.get("na")), models, params.get("log"))
    check_cluster(data)

    with (
        checkpointing(params, data, options, models, progress) as checkpoint,
        closing(stage(data, params["work_dir"], progress)) as staged,
    ):
        if checkpoint.predates_mixers:
            specs, models = [spec.with_equal_means() for spec in specs], list(checkpoint.models)
        with one_blas_thread():
            prepared, reader = checkpoint.prepare(staged)
            problems = [prepared.problem(model) for model in models]
            solved = run_solver(solver_for(models[0]), problems, reader, checkpoint)
            fitted = finished(models, problems, solved, prepared, reader, from_sample=from_sample)
        if not reads_again and max(each.reads for each in fitted) <= reader.reads:
            checkpoint.verify()

        results, lazy = [], []
        for spec, problem, each in zip(specs, problems, fitted, strict=True):
            source = prepared.reader(data, Progress())
            rows = Mixtures(each.model, source, ReadOptions.of(params), staged)
            result = FitResult.of(spec, rows, Training(prepared, problem), each)
            results.append(
                replace(result, invocation=replace(invocation, checkpoint=checkpoint.id))
            )
            lazy.append(rows)
        if models[0].archetypoids and data.log:
            results = with_values_as_given(results, fitted, prepared, reader)
        try:
            yield results
        finally:
            for rows in lazy:
                rows.staged = None
