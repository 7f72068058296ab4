"""The commands `fit` and `audit` end by printing these summaries, in words or as JSON."""

from dataclasses import asdict, replace
from typing import Any

from fairaa_dask.cli.archetypes import archetype_lines, coverage_lines
from fairaa_dask.cli.printing import say, warn
from fairaa_dask.evaluation.ruling import rulings
from fairaa_dask.fit.descriptions import descriptions
from fairaa_dask.fit.disclosures import disclosures
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.segments import segments_of
from fairaa_dask.inputs.encoder import skewed_columns
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.numerics.kernels import KernelMap
from fairaa_dask.records.accommodation import Accommodation, RivalRows
from fairaa_dask.records.audit import Audit, wrapped
from fairaa_dask.records.hiding import MEASURED, Hiding
from fairaa_dask.records.leak import Leak
from fairaa_dask.records.outliers import Outliers
from fairaa_dask.records.row_order import OrderTest
from fairaa_dask.records.rows import COEFFICIENTS
from fairaa_dask.records.segments import Segments
from fairaa_dask.records.significance import Significance
from fairaa_dask.storage import codec
from fairaa_dask.storage.format import RESULT, open_complete


def of_fit(result: FitResult, out: str, *, as_json: bool) -> str:
    """Return the summary of a fit that is saved at `out`. It may read the IDs of a few rows."""
    saved = open_complete(out, RESULT)
    result = replace(result, segments=Segments.read(saved.attrs))  # counted as S was written
    order = OrderTest.read(saved[COEFFICIENTS].attrs)
    told = disclosures(result, order)
    if as_json:
        return codec.as_json({**facts(result), "disclosures": told, "out": out})
    caution = [*wrapped(" ".join(["Before you share the result:", *told])), ""] * bool(told)
    return "\n".join([*lines(result), *caution, f"Wrote {out}."])


def show(text: str, result: FitResult, out: str) -> None:
    """Print a fit's summary, and warn if its audit found a leak."""
    say(text, out)
    if result.audit:
        _warn_of_leaks(result.audit)


def show_audit(result: FitResult, *, as_json: bool) -> None:
    """Print the audit that `fairaa audit` made of a result, and warn if it found a leak."""
    audit = result.audit
    assert audit is not None
    if as_json:
        stated = {"leak": _stated(result.leak), "hiding": _hiding(result.hiding)}
        say(codec.as_json({"audit": audit.to_json(), **stated}))
    else:
        title = f"Audit of these rows, whose explained variance is {audit.explained_variance:.2%}"
        text = _audit(audit, title)
        if result.hiding:
            measured = f" {MEASURED}" * bool(result.hiding.worst)
            text = [*wrapped(f"The fit states: {result.hiding.sentence()}{measured}"), "", *text]
        if result.leak:
            text += [*wrapped(f"The fit states: {result.leak.sentence()}"), ""]
        say("\n".join([*text, *_answers(result)]))
    _warn_of_leaks(audit)


def _stated(
    record: Leak | Outliers | Accommodation | RivalRows | Significance | None,
) -> dict[str, Any] | None:
    """Return a record's fields and its sentence, for the JSON summary."""
    return asdict(record) | {"sentence": record.sentence()} if record else None


def _hiding(hiding: Hiding | None) -> dict[str, Any] | None:
    """Return what the fit measured of its leak, for the JSON summary."""
    if hiding is None:
        return None
    return asdict(hiding) | {
        "leak": hiding.leak,
        "sentence": hiding.sentence(),
        "details": hiding.details(),
    }


def _warn_of_leaks(audit: Audit) -> None:
    """Print to standard error the gravest leak with the advice, and any above a plain fit's."""
    # Not through `warnings`: a filter must neither hide this nor change the exit status.
    for each in audit.attributes:
        if each.more_than_plain:
            warn(each.cautions()[0])
    if audit.leak:
        worst = audit.worst
        leak = f"The audit found a leak of {worst.name!r}, a {worst.size} one: {worst.comparison}."
        warn(f"{leak} {audit.advice}")


def facts(result: FitResult) -> dict[str, Any]:
    """Return a fit's JSON summary, keyed by the estimator's attributes less their underscore."""
    found = {"estimator": result.spec.estimator, "n_archetypes": len(result.archetypes)}
    found |= asdict(result.outcome) | {"n_features_in": result.archetypes.shape[1]}
    found |= {"loss": result.loss, "sensitive": [each.name for each in result.attributes]}
    if isinstance(result.model.feature_map, KernelMap):
        found["kernel_params"] = result.model.feature_map.kernel.params
    return found | {
        "leak": _stated(result.leak),
        "hiding": _hiding(result.hiding),
        "remark": result.remark,
        "outliers": _stated(result.outliers),
        "accommodation": _stated(result.accommodation),
        "rival_rows": _stated(result.rival_rows),
        "significance": _stated(result.significance),
        "audit": result.audit and result.audit.to_json(),
        "conversion": result.provenance.conversion,
        "archetype_names": result.names,
        "descriptions": [each.text for each in descriptions(result)],
        "segments": segments_json(segments_of(result), result.names),
        "feature_names_in": result.feature_names,
        "archetypes": result.archetypes,
    }


def segments_json(segments: Segments | None, names: tuple[str, ...] | None) -> Any:
    """Return the rows of `segments_`, for a JSON summary."""
    return segments and segments.frame(names).reset_index().to_dict("records")


def lines(result: FitResult) -> list[str]:
    """Return a fit's summary in words, line by line."""
    outcome = result.outcome
    size = f"{outcome.n_samples:,} rows × {result.archetypes.shape[1]:,} features"
    text = [
        f"{result.spec.estimator}: {len(result.archetypes)} archetypes of {size}",
        *_answers(result),
        *wrapped(result.describe_mixer()),
        *(wrapped(" ".join(result.hiding.details()), "  ") if result.hiding else ()),
        "",
        *archetype_lines(result),
    ]
    figures = result.describe_core() | result.describe_encoder()
    figures["reads of X"] = f"{outcome.n_passes}, and one to write S"
    iterations = f"{outcome.n_iter} iteration{'s' * (outcome.n_iter != 1)}"
    figures["converged"] = f"{'yes' if outcome.converged else 'no'}, after {iterations}"
    text += ["", *(f"  {name:<20}{value}" for name, value in figures.items()), ""]
    text += [*wrapped(result.remark), ""] if result.remark else []
    text += _skew(result)
    for stated in (result.leak, result.outliers, result.rival_rows, result.significance):
        text += [*wrapped(stated.sentence()), ""] if stated else []
    text += coverage_lines(result)
    if result.intervals:
        text += [*wrapped(f"The result holds {result.intervals.sentence()}"), ""]
    return text + _audit_of_fit(result.audit) if result.audit else text


def _answers(result: FitResult) -> list[str]:
    """Say in a line each whether the attributes are hidden, as the report does."""
    found = rulings(result) if result.fair or result.audit else []
    return [f"{each.question} {each.hidden.answer}" for each in found]


def _audit_of_fit(audit: Audit) -> list[str]:
    """Return a fit's audit. If the fit learnt to hide on these rows, only a leak is news."""
    if audit.leak or any(each.stated is None for each in audit.attributes):
        return _audit(audit, "Audit, on the sample")
    text = []
    for each in audit.attributes:
        if effects := [line for x in each.effects() for line in wrapped(x, "  ")]:
            text += [f"What hiding {each.name!r} changes, on the sample", *effects, ""]
    return text


def _audit(audit: Audit, title: str) -> list[str]:
    """Return an audit in words, line by line."""
    text = [title, *(f"  {line}" for line in audit.lines())]
    # After a leak, the advice comes last, in the warning.
    return [*text, *([f"  {audit.advice}"] if audit.advice and not audit.leak else []), ""]


def _skew(result: FitResult) -> list[str]:
    """Suggest --log for the named features that are heavily skewed in the sample."""
    if result.grid or not (names := result.feature_names):
        return []
    assert result.training is not None
    prepared = result.training.prepared
    columns = set(skewed_columns(prepared.sample.rows.X, prepared.sample.weights)) - set(result.log)
    if not (skewed := [names[j] for j in sorted(columns)]):
        return []
    advice = "A few large values decide the fit there. Consider --log for such a column."
    return [f"Heavily skewed: {listed(skewed)}.", advice, ""]
