"""`fairaa report` writes a result or a sweep as one HTML page."""

from typing import Any

import click

from fairaa_dask.cli.importing import quick_imports
from fairaa_dask.cli.options import archetype_names_option, name_list
from fairaa_dask.cli.printing import say


@click.command(short_help="Turn a result or a sweep into one HTML page.")
@click.argument("result")
@click.option(
    "--out", metavar="FILE", default="report.html", show_default=True, help="The page to write."
)
@click.option("--title", metavar="TEXT", help="The page's heading.")
@archetype_names_option
@name_list(
    "--features", "The variables in the table and the profiles. By default, the most telling."
)
@click.option("--described", metavar="STORE", help="Add what `fairaa describe` wrote to STORE.")
@click.option(
    "--real-dots", is_flag=True, help="Show single rows, for data in which privacy is no concern."
)
@click.option("--overwrite", is_flag=True, help="Replace a file at --out that is not a report.")
def report(
    result: str,
    out: str,
    archetype_names: list[str] | None,
    features: tuple[str, ...],
    described: str | None,
    **choices: Any,
) -> None:
    """Write RESULT, a store from `fairaa fit` or `fairaa sweep`, as a page for a colleague.

    The page is one file that needs no network. The source data are not read.
    """
    with quick_imports():
        from fairaa_dask.cli.outputs import check_places
        from fairaa_dask.cli.pages import write_report
        from fairaa_dask.loading import load

    check_places([result, *filter(None, [described])], out)
    write_report(
        load(result),
        out,
        names=archetype_names,
        features=features or None,
        described=None if described is None else load(described),
        **choices,
    )
    say(f"Wrote {out}.", out)
