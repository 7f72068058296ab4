"""`fairaa fit` fits one model, audits it, and saves it with every row's mixture."""

from typing import Any

import click

from fairaa_dask.cli.cluster import cluster_options, connected
from fairaa_dask.cli.help import Sectioned
from fairaa_dask.cli.importing import quick_imports
from fairaa_dask.cli.inputs import opened
from fairaa_dask.cli.options import (
    archetype_names_option,
    build_spec,
    data_options,
    is_fair,
    model_options,
)
from fairaa_dask.cli.stopping import command_line, resumable
from fairaa_dask.errors import InputError


@click.command(
    cls=Sectioned,
    short_help="Find archetypes, and save them with every row's mixture.",
    examples=[
        "customers.csv -k 4 --sensitive sex --out personas.zarr",
        "survey.sav -k 5 --sensitive gender --columns 'Q*' --weights wt --out types.zarr",
    ],
    common=["--sensitive", "--id", "--columns", "--exclude", "--weights", "--seed"],
)
@click.option("-k", "--n-archetypes", metavar="K", type=int, help="The number of archetypes.")
@click.option("--out", metavar="STORE", required=True, help="The result store to write.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier result at --out.")
@data_options
@click.option(
    "--fairness",
    metavar="F",
    type=float,
    help="A finite strength, in place of the constraint ZS = 0.",
)
@click.option("--lam", metavar="L", type=float, help="The strength as the paper's lambda.")
@click.option(
    "--max-leak",
    metavar="B",
    type=float,
    help="Bound the leak by counting: on new rows, the best possible classifier can be expected "
    "to reach a balanced accuracy of 0.5 + B. Rows then share a few mixtures. Try 0.03.",
)
@model_options
@click.option(
    "--archetypes",
    metavar="FILE",
    help="A table of known archetypes, one in each row, in place of -k. The fit keeps them, finds "
    "their columns in INPUT by name, and finds only the mixtures.",
)
@archetype_names_option
@click.option(
    "--bootstrap",
    metavar="N",
    type=int,
    help="Give each archetype's values a 90% interval, from N refits on resampled rows. Try 100.",
)
@click.option(
    "--significance",
    is_flag=True,
    help="Test whether the rows have corners, or could be a structureless cloud.",
)
@click.option("--keep-sensitive", is_flag=True, help="Store each row's attribute in the result.")
@click.option("--keep-errors", is_flag=True, help="Store each row's squared error in the result.")
@cluster_options
@resumable
def fit(out: str, overwrite: bool, keep_sensitive: bool, as_json: bool, **values: Any) -> None:
    """Fit K archetypes to INPUT, with mixtures that do not tell the groups of --sensitive.

    Without --sensitive the fit is plain archetypal analysis.
    """
    with quick_imports():
        from fairaa_dask.cli import summary
        from fairaa_dask.cli.outputs import claim_output, is_written, note_earlier_run
        from fairaa_dask.execution.preflight import check_cluster
        from fairaa_dask.fit import fit_together
        from fairaa_dask.fit.result import Invocation
        from fairaa_dask.fit.saving import load_result, save_result
        from fairaa_dask.records.names import checked_names
        from fairaa_dask.storage.format import RESULT
        from fairaa_dask.storage.locations import data_name

        if (fair := is_fair(values)) and not values["no_audit"]:
            import fairaa_dask.evaluation.auditor  # noqa: F401  (its classifiers load quicker here)

    if keep_sensitive and not fair:
        raise InputError("--keep-sensitive needs an attribute; name one with --sensitive.")
    if values["archetypes"]:
        values = _with_known_archetypes(values)
    elif values["n_archetypes"] is None:
        raise click.UsageError("Missing option '-k' / '--n-archetypes'.")
    spec = build_spec(values)
    labels, resamples = values["archetype_names"], values["bootstrap"]
    checked_names(labels, values["n_archetypes"])
    if resamples is not None:  # these two import scikit-learn, which a plain fit can do without
        from fairaa_dask.interpretation.bootstrap import check_bootstrap, with_intervals

        check_bootstrap(spec, resamples)
    if values["significance"]:
        from fairaa_dask.evaluation.significance import check_significance, with_significance

        check_significance(spec)
    replacing = claim_output(out, RESULT, values, overwrite=overwrite)
    contents = {"keep_sensitive": keep_sensitive, "audit": not values["no_audit"]}
    extras = ("archetype_names", "bootstrap", "significance", "keep_errors")
    contents |= {name: values[name] for name in extras if values[name]}
    writing = overwrite or not is_written(out, values["checkpoint"], contents, load_result)
    called = Invocation(command_line(), contents=contents, data=data_name(values["inputs"]))
    with connected(values):
        check_cluster(out=out)
        with (
            opened(values) as data,
            fit_together([spec], data, invocation=called, writes_S=writing) as [result],
        ):
            result = with_intervals(result, resamples) if resamples else result
            result = with_significance(result) if values["significance"] else result
            result = result.named(labels or result.names)
            finish = _audited if contents["audit"] and fair else lambda result: result
            if writing:
                result = save_result(
                    result, out, overwrite=replacing, keep_sensitive=keep_sensitive, finish=finish
                )
            else:
                result = finish(result)
            text = summary.of_fit(result, out, as_json=as_json)
    if not writing:
        note_earlier_run(out, values)
    summary.show(text, result, out)


def _audited(result: Any) -> Any:
    from fairaa_dask.evaluation.auditor import Auditor  # its classifiers import slowly
    from fairaa_dask.progress import Progress

    with Progress(result.reading.verbose).read("judge", "auditing on the sample"):
        return Auditor.from_training(result).audited(result)


def _with_known_archetypes(values: dict[str, Any]) -> dict[str, Any]:
    """Return the values with the table of --archetypes, and the K and columns that it gives."""
    from fairaa_dask.inputs.encoder import fold
    from fairaa_dask.inputs.encoder.selection import selected
    from fairaa_dask.inputs.formats import format_of
    from fairaa_dask.inputs.known_archetypes import KnownArchetypes
    from fairaa_dask.inputs.tables.archetypes import read_archetypes

    table = read_archetypes(values["archetypes"], values["work_dir"])
    names = list(table.select_dtypes("number").columns)
    wanted = set(map(fold, selected(values["columns"], names) or names))
    excluded = set(map(fold, selected(values["exclude"], list(table.columns))))
    unwanted = excluded | set(map(fold, names)) - wanted
    table = table[[name for name in table.columns if fold(name) not in unwanted]]
    found = {"archetypes": table, "n_archetypes": values["n_archetypes"] or len(table)}
    if format_of(values["inputs"]).tabular and not values["columns"]:
        found["columns"] = KnownArchetypes.of(table).table_columns(values["categorical"])
    return values | found
