"""`fairaa export` writes a part of a result as a table file."""

import click

from fairaa_dask.cli.importing import quick_imports
from fairaa_dask.cli.names import archetype_names_option
from fairaa_dask.cli.printing import say


@click.command(short_help="Write a result's mixtures, archetypes or members as CSV or Parquet.")
@click.argument("result")
@click.option(
    "--out", metavar="FILE", required=True, help="A .csv, .tsv or .parquet file to write."
)
@click.option(
    "--what",
    type=click.Choice(["coefficients", "shuffled", "archetypes", "intervals", "members"]),
    default="coefficients",
    help="Each row's mixture S (the default); S alone in a random order, which is what "
    "--max-leak covers; the archetypes in the data's units; their intervals, after "
    "fit --bootstrap; or the source rows that make each archetype.",
)
@archetype_names_option
@click.option("--overwrite", is_flag=True, help="Replace a file at --out.")
def export(
    result: str, out: str, what: str, archetype_names: list[str] | None, overwrite: bool
) -> None:
    """Write a table from RESULT, a store that `fit` or `transform` wrote.

    S is streamed, so it may be larger than memory.
    """
    with quick_imports():
        from fairaa_dask.cli.outputs import check_places
        from fairaa_dask.loading import load_result
        from fairaa_dask.records.export import export as write

    check_places([result], out)
    rows = write(result, out, what, names=archetype_names, overwrite=overwrite)
    say(f"Wrote {rows:,} row{'s' * (rows != 1)} to {out}.", out)
    if what == "intervals" and (intervals := load_result(result).intervals):
        say(intervals.sentence(), out)
