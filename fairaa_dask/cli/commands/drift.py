"""`fairaa drift` compares new rows with those that a saved model was fitted to."""

import sys
from typing import Any

import click

from fairaa_dask.cli.cluster import cluster_options, connected
from fairaa_dask.cli.help import Sectioned
from fairaa_dask.cli.importing import quick_imports
from fairaa_dask.cli.inputs import opened, reading_as_told, without_options
from fairaa_dask.cli.options import data_options, json_option, quiet_option
from fairaa_dask.cli.printing import say
from fairaa_dask.cli.stopping import keeping_status_one

_DRIFTED = 1
"""The exit status when the rows have changed. That of an error is 2."""


@without_options("unseen", "sensitive_kind")
@click.command(
    cls=Sectioned,
    short_help="Check whether new rows still resemble a result's.",
    examples=["personas.zarr next_month.csv --report drift.html"],
)
@click.argument("result")
@click.option("--report", metavar="FILE", help="Write the comparison as a page with pictures.")
@click.option("--overwrite", is_flag=True, help="Replace a file at --report that is not a report.")
@data_options
@cluster_options
@quiet_option
@json_option
@keeping_status_one()
def drift(result: str, report: str | None, overwrite: bool, as_json: bool, **values: Any) -> None:
    """Compare the rows of INPUT with those that the model in RESULT was fitted to.

    The exit status is 0 if nothing has changed, 1 on drift, and 2 on an error. The fit's attributes
    and weights are looked for under their names. RESULT is not changed.
    """
    with quick_imports():
        from fairaa_dask.cli.outputs import check_places
        from fairaa_dask.cli.pages import write_report
        from fairaa_dask.evaluation.drift import drift_of, tolerant
        from fairaa_dask.execution.preflight import check_cluster
        from fairaa_dask.fit.saving import load_result
        from fairaa_dask.inputs.formats import outline_of
        from fairaa_dask.report.writing import check_report
        from fairaa_dask.storage.codec import as_json as json_text
        from fairaa_dask.storage.locations import data_name

    if report is not None:
        check_places([result, *values["inputs"]], report, flag="--report")
        check_report(report, overwrite=overwrite)
    model = tolerant(reading_as_told(load_result(result), values))
    values |= {"missing": model.reading.missing, "unseen": model.reading.unseen}
    # A table looks for the attributes itself. Of other files, the arrays are known beforehand.
    names, (_, present) = model.provenance.sensitive, outline_of(values["inputs"][0])
    if not values["sensitive"] and set(names) <= set(present):
        values["sensitive"] = names
    with connected(values), opened(values, model, weighted=True) as data:
        check_cluster(data)
        found = drift_of(model, data, data_name(values["inputs"]))
    say(json_text(found.to_json()) if as_json else str(found))
    if report is not None:
        write_report(found, report, overwrite=overwrite)
        if not as_json:
            say(f"Wrote {report}.", report)
    if found.drifted:
        sys.exit(_DRIFTED)
