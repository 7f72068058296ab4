"""A whole fit: check the settings, prepare the data, run the solver, and build the result."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from fairaa_dask.execution.preflight import check_cluster
from fairaa_dask.execution.staging import stage
from fairaa_dask.fit import validation
from fairaa_dask.fit.checkpoint import checkpointing
from fairaa_dask.fit.checkpoint_format import resumed
from fairaa_dask.fit.drivers import driver_of
from fairaa_dask.fit.mixing import Scoring
from fairaa_dask.fit.mixing.stage import mix
from fairaa_dask.fit.mixtures import Mixtures
from fairaa_dask.fit.options import Spec
from fairaa_dask.fit.placement import placement_of
from fairaa_dask.fit.placement.coverage import with_coverage
from fairaa_dask.fit.result import FitResult, Invocation, Training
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
    writes_S: bool = False,
    from_sample: bool = False,
) -> Iterator[list[FitResult]]:
    """Fit models that differ only in K, strength and mixer, sharing every read of X.

    The checkpoint, and a copy of the data if one was needed, are held until the block ends, so
    that saving can use them. If the block `writes_S`, that read gives large data's final figures,
    and compares the data with a finished checkpoint. With `from_sample`, `equalize="auto"` makes
    no read.
    """
    specs = [spec.for_data(data) for spec in resumed(specs)]
    data = specs[0].encoder.applied_to(data)
    run, placement = specs[0].run, placement_of(specs[0].core)
    validation.check_before_reading(specs, data)
    placement.check(data)
    specs = [spec.with_start_for(data) for spec in specs]
    check_cluster(data)

    scoring = Scoring.AS_S_IS_WRITTEN if writes_S else Scoring.BY_A_READ
    scoring, progress = Scoring.ON_THE_SAMPLE if from_sample else scoring, Progress(run.verbose)
    with (
        checkpointing(specs, data, progress) as checkpoint,
        closing(stage(data, run.work_dir, progress)) as staged,
    ):
        with one_blas_thread():
            prepared, reader = checkpoint.prepare(staged)
            problems = [prepared.problem(spec) for spec in specs]
            fits = driver_of(placement.solver(specs[0].core)).fits(
                problems, prepared, reader, checkpoint
            )
            mixers = [spec.mixer for spec in specs]
            fits = mix(fits, mixers, prepared, reader, scoring)
        if not writes_S and max(each.reads for each in fits) <= reader.reads:
            checkpoint.verify()

        called = replace(invocation, checkpoint=checkpoint.id)
        lazy = [
            Mixtures(each.model, prepared.reader(data, Progress()), specs[0].reading, staged)
            for each in fits
        ]
        results = [
            FitResult.of(spec, rows, Training(prepared, problem), each, called)
            for spec, rows, problem, each in zip(specs, lazy, problems, fits, strict=True)
        ]
        try:
            results = placement.reported(results, fits, prepared, reader)
            yield with_coverage(results, prepared, reader)
        finally:
            for rows in lazy:
                rows.staged = None
