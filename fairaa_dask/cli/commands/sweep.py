"""`fairaa sweep` fits a model for each K and strength, and saves them in one store."""

from typing import Any

import click

from fairaa_dask.cli.cluster import cluster_options, connected
from fairaa_dask.cli.help import Sectioned
from fairaa_dask.cli.importing import quick_imports
from fairaa_dask.cli.inputs import opened
from fairaa_dask.cli.options import build_spec, data_options, is_fair, model_options
from fairaa_dask.cli.stopping import command_line, resumable
from fairaa_dask.limits import MAX_ARCHETYPES

_WITHOUT_CHECKPOINT = (
    "Nothing is saved until the audits and refits have ended. With --checkpoint DIR, a sweep that "
    "is stopped keeps its fitted models."
)


def _counts(context: click.Context, option: click.Parameter, text: str) -> list[int]:
    """Parse a list of numbers and of ranges FIRST:LAST or FIRST:LAST:STEP, which include LAST."""
    ks: list[int] = []
    for part in text.split(","):
        try:
            first, *rest = map(int, part.split(":"))
            last, step = (*rest, 1) if len(rest) == 1 else rest or (first, 1)
        except ValueError:
            raise click.BadParameter(f"{text!r} is not like 2:10, 2:20:2 or 3,5,8.") from None
        if last < first or step < 1:
            raise click.BadParameter(f"The range {part.strip()} must run upwards.")
        if first < 1 or last > MAX_ARCHETYPES:
            raise click.BadParameter(f"K must be from 1 to {MAX_ARCHETYPES}, not {part.strip()}.")
        ks += range(first, last + 1, step)
    return ks


def _amounts(
    context: click.Context, option: click.Parameter, text: str | None
) -> list[float] | None:
    """Parse a list of strengths that commas separate."""
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers like 0,0.5,10,inf.") from None


@click.command(
    cls=Sectioned,
    short_help="Compare numbers of archetypes and strengths, sharing the reads.",
    examples=["customers.csv -k 2:8 --sensitive sex --out sweep.zarr"],
    common=["--sensitive", "--id", "--columns", "--exclude", "--weights", "--seed"],
)
@click.option(
    "-k",
    "--n-archetypes",
    metavar="KS",
    required=True,
    callback=_counts,
    help="The numbers of archetypes: 2:10 (which includes 10), 2:20:2 or 3,5,8.",
)
@click.option("--out", metavar="STORE", required=True, help="The sweep store to write.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier sweep at --out.")
@data_options
@click.option(
    "--fairness",
    metavar="F,...",
    callback=_amounts,
    help="The strengths, as in 0,1,10,inf. By default inf, which hides the attribute.",
)
@click.option("--lam", metavar="L,...", callback=_amounts, help="Strengths as the paper's lambda.")
@click.option(
    "--max-leak",
    metavar="B,...",
    callback=_amounts,
    help="In place of those, budgets for what any classifier may learn, as in 0.01,0.03,0.1.",
)
@model_options
@click.option(
    "--stability",
    metavar="N",
    type=int,
    default=3,
    show_default=True,
    help="Refit each model N times on resampled rows of the sample. 0 skips it.",
)
@click.option(
    "--significance/--no-significance",
    default=True,
    help="Compare the rows with structureless clouds, for which no K is suggested. On by default.",
)
@cluster_options
@resumable
def sweep(out: str, overwrite: bool, stability: int, as_json: bool, **values: Any) -> None:
    """Fit a model to INPUT for each K and each strength, and suggest a K with the reason.

    One read of the data serves every model. The store holds each model, but no mixtures.
    """
    with quick_imports():
        from fairaa_dask.cli.outputs import claim_output, is_written, note_earlier_run
        from fairaa_dask.cli.sweep_summary import show_sweep
        from fairaa_dask.estimators.base import Archetypes
        from fairaa_dask.estimators.models import estimator_with
        from fairaa_dask.evaluation.sweep import check_resamples, contents_of, plan, swept
        from fairaa_dask.evaluation.table import load_sweep, results_of, stated_strengths
        from fairaa_dask.storage.format import SWEEP

    strengths = stated_strengths(values["fairness"], values["lam"], values["max_leak"])
    check_resamples(stability)

    def build(**own: Any) -> Archetypes:
        return estimator_with(build_spec(values, **own))

    grid = plan(build, values["n_archetypes"], strengths, fair=is_fair(values))
    replacing = claim_output(out, SWEEP, values, overwrite=overwrite)
    contents = contents_of(not values["no_audit"], stability, values["significance"])
    writing = overwrite or not is_written(
        out, values["checkpoint"], contents, lambda place: results_of(load_sweep(place))
    )
    if values["checkpoint"] is None and not values["quiet"]:
        click.echo(_WITHOUT_CHECKPOINT, err=True)
    with (
        connected(values),
        opened(values) as data,
        swept(grid, data, **contents, command=command_line()) as result,
    ):
        if writing:
            result.save(out, overwrite=replacing)
    if not writing:
        note_earlier_run(out, values)
    show_sweep(result, out, as_json=as_json)
