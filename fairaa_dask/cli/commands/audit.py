"""`fairaa audit` tests what a saved model's mixtures reveal on other rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from fairaa_dask.cli.cluster import cluster_options, connected
from fairaa_dask.cli.help import Sectioned
from fairaa_dask.cli.importing import quick_imports
from fairaa_dask.cli.inputs import opened, reading_as_told
from fairaa_dask.cli.options import data_options, json_option, quiet_option
from fairaa_dask.cli.printing import say
from fairaa_dask.cli.stopping import command_line, keeping_status_one
from fairaa_dask.errors import InputError

if TYPE_CHECKING:
    from fairaa_dask.fit.result import FitResult


@click.command(
    cls=Sectioned,
    short_help="Test what a result's mixtures reveal on new rows.",
    examples=["personas.zarr next_month.csv --outcome default --report audit.html"],
    common=["--sensitive", "--seed"],
)
@click.argument("result")
@click.option(
    "--outcome",
    metavar="NAME",
    help="A column to predict from X and from S, for its AUC or R² and the gaps between groups.",
)
@click.option(
    "--top",
    metavar="SHARE",
    type=float,
    default=0.2,
    show_default=True,
    help="The share of the rows that a decision on the outcome selects.",
)
@click.option(
    "--positive",
    metavar="LABEL",
    help="The outcome's class to select for. By default the larger number, yes, or the rarer one.",
)
@click.option("--strict", is_flag=True, help="Exit with status 1 if a leak is found.")
@click.option("--report", metavar="FILE", help="Write the model's report, with this audit in it.")
@click.option("--overwrite", is_flag=True, help="Replace a file at --report that is not a report.")
@data_options
@click.option("--seed", metavar="N", type=int, help="Chooses the sample. By default, the fit's.")
@cluster_options
@quiet_option
@json_option
@keeping_status_one()
def audit(
    result: str,
    outcome: str | None,
    strict: bool,
    report: str | None,
    overwrite: bool,
    as_json: bool,
    **values: Any,
) -> None:
    """Audit the model in RESULT on the rows of INPUT, which the fit should not have seen.

    The fit's attributes are looked for under their names, and --sensitive adds others. RESULT is
    not changed.
    """
    with quick_imports():
        from fairaa_dask.cli import summary
        from fairaa_dask.cli.outputs import check_places
        from fairaa_dask.cli.pages import write_report
        from fairaa_dask.estimators.models import estimator_for
        from fairaa_dask.evaluation.audit import audit_rows, check_outcome, selection_for
        from fairaa_dask.execution.preflight import check_cluster
        from fairaa_dask.fit.saving import load_result
        from fairaa_dask.inputs.encoder import FILE
        from fairaa_dask.report.writing import check_report

    selection = selection_for(outcome, values["top"], values["positive"])
    if report is not None:
        check_places([result, *values["inputs"]], report, flag="--report")
        check_report(report, overwrite=overwrite)
    model = reading_as_told(_with_names(load_result(result), values["sensitive"]), values)
    own = model.provenance.sensitive or [each.name for each in model.attributes]
    if values["sensitive_from_file"] and not own:
        own = [FILE]
    if not (names := list(dict.fromkeys([*own, *values["sensitive"]]))):
        raise InputError("This model has no attribute. Name the one to test with --sensitive.")
    if outcome is not None:
        check_outcome(model, outcome, names)
        names.append(outcome)
    kind = None if values["sensitive_kind"] == "auto" else values["sensitive_kind"]
    with connected(values), opened(values, model, beside=names, weighted=True) as data:
        check_cluster(data)
        found = audit_rows(model, data, kind, values["seed"], selection).audit
    assert found is not None
    model = replace(model, audit=replace(found, command=command_line()))
    summary.show_audit(model, as_json=as_json)
    if report is not None:
        write_report(estimator_for(model), report, overwrite=overwrite)
        if not as_json:
            say(f"Wrote {report}.", report)
    if strict and found.leak:
        click.get_current_context().exit(1)


def _with_names(model: "FitResult", names: Sequence[str]) -> "FitResult":
    """Give the first of `names` to a model's attributes, if they were fitted without names."""
    from fairaa_dask.inputs.attributes import is_unnamed

    own = model.attributes
    if len(names) < len(own) or not all(is_unnamed(each.name) for each in own):
        return model
    if model.provenance.sensitive:  # a column can be called "z"
        return model
    named = (replace(each, name=name) for each, name in zip(own, names, strict=False))
    return replace(model, attributes=tuple(named))
