"""`fairaa nearest` finds the rows that lie closest to a saved model's archetypes."""

from textwrap import indent
from typing import Any

import click

from fairaa_dask.cli.cluster import cluster_options, connected
from fairaa_dask.cli.help import Sectioned
from fairaa_dask.cli.importing import quick_imports
from fairaa_dask.cli.inputs import opened, reading_as_told, without_options
from fairaa_dask.cli.options import archetype_names_option, data_options, json_option, quiet_option
from fairaa_dask.cli.printing import say


@without_options("sensitive", "sensitive_kind", "sensitive_from_file", "weights", "feature_weights")
@click.command(
    cls=Sectioned,
    short_help="Find the real rows that lie closest to each archetype.",
    examples=["personas.zarr customers.csv -n 3"],
)
@click.argument("result")
@click.option(
    "-n",
    metavar="N",
    type=click.IntRange(min=1),
    default=5,
    show_default=True,
    help="How many rows to find for each archetype.",
)
@click.option(
    "--out", metavar="FILE", help="A table file, such as a .csv or an .xlsx, to write the rows to."
)
@click.option("--overwrite", is_flag=True, help="Replace a file at --out.")
@archetype_names_option
@data_options
@cluster_options
@quiet_option
@json_option
def nearest(
    result: str, n: int, out: str | None, overwrite: bool, as_json: bool, **values: Any
) -> None:
    """List the rows of INPUT that lie closest to each archetype of RESULT, with their IDs.

    Distances are in the space that was fitted, and need no sensitive attribute.
    """
    with quick_imports():
        from fairaa_dask.cli.outputs import check_places
        from fairaa_dask.fit.saving import load_result
        from fairaa_dask.interpretation.nearest import for_distances, nearest_rows, nearest_times
        from fairaa_dask.records.names import NAME
        from fairaa_dask.records.table_files import check_file, frame_table, write_tables
        from fairaa_dask.records.table_files.about import About
        from fairaa_dask.storage import codec

    if out is not None:
        check_places([result, *values["inputs"]], out, work_dir=values["work_dir"])
        check_file(out, overwrite=overwrite)
    model = reading_as_told(for_distances(load_result(result)), values)
    with connected(values), opened(values, model) as data:
        found = nearest_rows(model, data, n)
        times = nearest_times(data, found)

    if out is not None:
        about = About(identity=model.identity, notes=(found.attrs["note"],))
        write_tables(iter([frame_table(found)]), out, overwrite=overwrite, about=about)
    if as_json:
        say(codec.as_json({**found.attrs, "nearest": found.to_dict("records"), "out": out}), out)
        return
    lines = []
    for k, rows in found.assign(**times).drop(columns=NAME, errors="ignore").groupby("archetype"):
        table = rows.to_string(
            columns=rows.columns[1:], index=False, formatters={"distance": "{:.4g}".format}
        )
        lines += [model.labels[k], indent(table, "  "), ""]
    say("\n".join([*lines, found.attrs["note"], *[f"Wrote {out}."] * (out is not None)]), out)
