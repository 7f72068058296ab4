"""`fairaa export` writes a part of a result as a table file."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from fairaa_dask.cli.importing import quick_imports
from fairaa_dask.cli.options import archetype_names_option
from fairaa_dask.cli.printing import note, say, warn

if TYPE_CHECKING:
    from fairaa_dask.records.export.withholding import Withholding

_KEPT = {
    "errors": "Add each row's squared error, which can tell its group.",
    "outliers": "Mark the outliers, which may be mostly of one group.",
    "sensitive": "Add each row's attribute.",
    "order": "Keep the rows' order and numbers, even where they tell the group.",
}
"""What a fair model's table holds only on request, with the help of its --keep option."""


def keep_options(*kinds: str) -> Callable[[Any], Any]:
    """Give a command the --keep option of each of these kinds."""

    def decorate(command: Any) -> Any:
        for kind in reversed(kinds):
            command = click.option(f"--keep-{kind}", is_flag=True, help=_KEPT[kind])(command)
        return command

    return decorate


def kept(values: Mapping[str, Any]) -> list[str]:
    """Return the kinds whose --keep option is among a command's `values`."""
    return [kind for kind in _KEPT if values.get(f"keep_{kind}")]


def show_withheld(withholding: "Withholding") -> None:
    """Print to standard error what a table lacks, and what it still tells."""
    for text in withholding.notes:
        note(text)
    for warning in withholding.warnings:
        warn(warning)


@click.command(short_help="Write a result's mixtures, archetypes or segments as a table.")
@click.argument("result")
@click.option(
    "--out",
    metavar="FILE",
    required=True,
    help="A .csv, .tsv, .parquet, .xlsx or .sav file, or .nc for a grid.",
)
@click.option(
    "--what",
    type=click.Choice(
        [
            "coefficients",
            "shuffled",
            "archetypes",
            "segments",
            "intervals",
            "members",
            "accommodation",
        ]
    ),
    help="Each row's mixture S; S alone in a random order, with no identity; the archetypes in the "
    "data's units; the size and the typical values of each one's segment; their intervals, after "
    "fit --bootstrap; the source rows that make each archetype; or whom they cover, after "
    "fit --accommodate. The default is S, beside which a workbook has the archetypes and the "
    "segments.",
)
@keep_options(*_KEPT)
@archetype_names_option
@click.option("--work-dir", metavar="DIR", help="The folder in which a large table is shuffled.")
@click.option("--overwrite", is_flag=True, help="Replace a file at --out.")
def export(result: str, out: str, what: str | None, overwrite: bool, **values: Any) -> None:
    """Write a table from RESULT, a store that `fit` or `transform` wrote.

    A fair model's table holds the rows' identities and mixtures, and more only with a --keep
    option. If the order of the rows tells their groups, rows with IDs are shuffled. S is streamed,
    so a CSV or Parquet file may be larger than memory.
    """
    with quick_imports():
        from fairaa_dask.cli.outputs import check_places
        from fairaa_dask.fit.saving import load_result
        from fairaa_dask.records.export import export as write

    names, work_dir = values["archetype_names"], values["work_dir"]
    check_places([result], out, work_dir=work_dir)
    rows, withholding = write(
        result, out, what, names=names, keep=kept(values), work_dir=work_dir, overwrite=overwrite
    )
    say(f"Wrote {rows:,} row{'s' * (rows != 1)} to {out}.", out)
    show_withheld(withholding)
    if what == "intervals" and (intervals := load_result(result).intervals):
        say(intervals.sentence(), out)
