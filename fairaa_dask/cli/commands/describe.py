"""`fairaa describe` relates a saved model's archetypes to other variables of its rows."""

from collections.abc import Iterator
from textwrap import indent
from typing import TYPE_CHECKING, Any

import click

from fairaa_dask.cli.cluster import cluster_options, connected
from fairaa_dask.cli.help import Sectioned
from fairaa_dask.cli.importing import quick_imports
from fairaa_dask.cli.inputs import opened_variables, reading_as_told, without_options
from fairaa_dask.cli.options import archetype_names_option, data_options, json_option, quiet_option
from fairaa_dask.cli.printing import say

if TYPE_CHECKING:
    import pandas as pd

    from fairaa_dask.fit.result import FitResult


@without_options(
    "sensitive", "sensitive_kind", "sensitive_from_file", "missing", "feature_weights", "unseen"
)
@click.command(
    cls=Sectioned,
    short_help="Relate a result's archetypes to other variables of its rows.",
    examples=["personas.zarr purchases.csv --top 10"],
)
@click.argument("result")
@click.option(
    "--out",
    metavar="PLACE",
    help="A store, or a table such as a .csv or .xlsx, for every variable.",
)
@click.option("--overwrite", is_flag=True, help="Replace such a store, or a table file, at --out.")
@click.option(
    "--top",
    metavar="N",
    type=click.IntRange(min=1),
    default=5,
    show_default=True,
    help="How many variables to print for each archetype.",
)
@click.option(
    "--match",
    type=click.Choice(["auto", "position"]),
    default="auto",
    help="Match rows by their ID or coordinates where both sides have them (the default), or "
    "always by position.",
)
@archetype_names_option
@data_options
@cluster_options
@quiet_option
@json_option
def describe(
    result: str, out: str | None, overwrite: bool, top: int, as_json: bool, **values: Any
) -> None:
    """Rank the variables of INPUT by their correlation with each archetype of RESULT.

    INPUT has the rows that were fitted, with any columns: text is taken for categories, and a
    missing value is left out for its own variable. Of AnnData, --var may also be raw or obs. Each
    correlation has a p-value, and a false discovery rate (fdr) among all of them.
    """
    with quick_imports():
        from fairaa_dask.cli.outputs import check_places
        from fairaa_dask.fit.saving import load_result
        from fairaa_dask.inputs.tables.files import has_table_name
        from fairaa_dask.interpretation.associations import (
            CAVEAT,
            associations_table,
            save_associations,
        )
        from fairaa_dask.interpretation.describe import describe_rows
        from fairaa_dask.records.table_files import check_file, frame_table, write_tables
        from fairaa_dask.records.table_files.about import About
        from fairaa_dask.storage import codec
        from fairaa_dask.storage.format import ASSOCIATIONS
        from fairaa_dask.storage.publishing import check_target

    if out is not None:
        check_places([result, *values["inputs"]], out, work_dir=values["work_dir"])
        if has_table_name(out):
            check_file(out, overwrite=overwrite)
        else:
            check_target(out, ASSOCIATIONS, overwrite=overwrite)
    model = reading_as_told(load_result(result), values)
    with connected(values), opened_variables(values, model) as data:
        described = describe_rows(model, data, values["match"])

    table = associations_table(described)
    if out is not None and has_table_name(out):
        whole, about = frame_table(table.assign(caveat=CAVEAT)), About(identity=model.identity)
        write_tables(iter([whole]), out, overwrite=overwrite, about=about)
    elif out is not None:
        save_associations(described, out, overwrite=overwrite)
    leading = table[table["rank"] <= top].dropna(subset="correlation")
    leading = leading.sort_values(["archetype", "rank"])
    if as_json:
        found = {**described.attrs, "leading": leading.to_dict("records"), "out": out}
        say(codec.as_json(found), out)
    else:
        written = [] if out is None else [f"Wrote {out}."]
        say("\n".join([*_lines(model, leading), described.attrs["note"], CAVEAT, *written]), out)


def _lines(model: "FitResult", leading: "pd.DataFrame") -> Iterator[str]:
    """Yield a small table for each archetype."""

    from fairaa_dask.records.names import NAME

    shown = leading.drop(columns=[NAME, "rank", "count"], errors="ignore")
    if "label" in shown:
        shown = shown.assign(variable=shown["label"]).drop(columns="label")
    formats = {"correlation": "{:+.2f}".format, "mean": _number, "overall": _number}
    formats |= {"p_value": _probability, "fdr": _probability}
    for k, label in enumerate(model.labels):
        rows = shown[shown["archetype"] == k].drop(columns="archetype")
        table = rows.to_string(index=False, formatters=formats)
        yield from (label, indent(table if len(rows) else "No variable varies with it.", "  "), "")


def _probability(value: float) -> str:
    """Write two digits. An approximate p-value cannot tell very small ones apart."""
    return "<1e-10" if value < 1e-10 else f"{value:.2g}"


def _number(value: float) -> str:
    """Write four digits, or all those before the decimal point of a number below a billion."""
    return f"{value:,.0f}" if 9999.5 <= abs(value) < 1e9 else f"{value:.4g}"
