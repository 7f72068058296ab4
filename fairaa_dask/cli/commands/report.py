"""`fairaa report` writes a result or a sweep as one HTML page."""

import click

from fairaa_dask.cli.printing import say


@click.command(short_help="Turn a result or a sweep into one HTML page.")
@click.argument("result")
@click.option(
    "--out", metavar="FILE", default="report.html", show_default=True, help="The page to write."
)
@click.option("--overwrite", is_flag=True, help="Replace a file at --out that is not a report.")
def report(result: str, out: str, overwrite: bool) -> None:
    """Write RESULT, a store from `fairaa fit` or `fairaa sweep`, as a page for a colleague.

    The page is one file that needs no network. The source data are not read.
    """
    from fairaa_dask.cli.outputs import check_places
    from fairaa_dask.loading import load
    from fairaa_dask.report import write_report

    check_places([result], out)
    write_report(load(result), out, overwrite=overwrite)
    say(f"Wrote {out}.", out)
