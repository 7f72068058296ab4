"""Opening a command's INPUT: its flags become a `FileRequest`, and what was read is printed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from fairaa_dask.cli.options import is_given, to_table_options
from fairaa_dask.cli.printing import note, say, warn
from fairaa_dask.errors import InputError

if TYPE_CHECKING:
    from fairaa_dask.fit.result import FitResult
    from fairaa_dask.inputs.data import Data
    from fairaa_dask.inputs.encoder.summary import Conversion

_FOR_COLUMNS = (
    "columns",
    "exclude",
    "categorical",
    "ordinal",
    "as_is",
    "id",
    "sensitive_from_file",
)
_FOR_PARSING = ("encoding", "sep", "decimal", "skip_rows", "sheet", "names")
_FOR_ARRAYS: tuple[str, ...] = ("var", "sample_dim", "feature_weights")


def reading_as_told(model: "FitResult", values: Mapping[str, Any]) -> "FitResult":
    """Return a loaded model that reads rows, and names its archetypes, as a command's `values` say.

    Where they say nothing of missing values or unseen labels, it does as its fit did.
    """
    reading = replace(
        model.reading,
        missing=values.get("missing") or model.reading.missing,
        unseen=values.get("unseen") or model.reading.unseen,
        work_dir=values["work_dir"],
        verbose=not values["quiet"],
        kernel=None,
        keep_errors=values.get("keep_errors", False),
    )
    return replace(model.named(values.get("archetype_names") or model.names), reading=reading)


@contextmanager
def opened(
    values: Mapping[str, Any],
    model: "FitResult | None" = None,
    beside: Sequence[str] = (),
    *,
    weighted: bool = False,
) -> Iterator["Data"]:
    """Open the files that a command's `values` name. With `model`, read them as its fit did.

    `beside` names the columns to read as attributes, in place of those that the model needs. The
    rows are `weighted` by the column that the fit used, if the files have it.
    """
    from fairaa_dask.fit.options import needs_whole_rows
    from fairaa_dask.fit.transform import encoder_for
    from fairaa_dask.inputs.formats import FileRequest, format_of, outline_of
    from fairaa_dask.inputs.grids.labelled import Layout
    from fairaa_dask.storage.checkpoints import as_begun

    values = as_begun(values)
    if model is not None and values.get("feature_weights"):
        raise InputError("The fit has settled the feature weights. Leave --feature-weights out.")
    if model is not None:
        values = {**values, "unseen": values["unseen"] or model.spec.encoder.unseen}
    elif needs_whole_rows(values):
        values = {**values, "missing": values["missing"] or "error"}
    paths, fitted = values["inputs"], model and model.spec.encoder
    file_format = format_of(paths)
    _refuse_other_formats(values, tabular=file_format.tabular)
    encoder = encoder_for(model, values["columns"]) if model and file_format.tabular else None
    if encoder and beside:
        encoder = encoder.with_attributes(beside, from_file=values["sensitive_from_file"])
    if weighted and model and file_format.tabular:
        values = {**values, "takes_remembered": True}
    elif weighted and model and (name := model.provenance.weights) in outline_of(paths[0])[1]:
        values = {**values, "weights": values["weights"] or name}
    request = FileRequest(
        paths=paths,
        sensitive=beside or values.get("sensitive") or _attributes_of(model),
        weights=values.get("weights"),
        layout=Layout(
            sample_dims=values["sample_dim"] or None,
            feature_weights=values.get("feature_weights"),
            variables=values["var"],
            like=None if model is None else model.grid,
            use_rep=fitted.use_rep if fitted else values.get("use_rep"),
            n_components=fitted.n_components if fitted else values.get("n_components"),
        ),
        encoder=encoder,
        table=to_table_options(values) if file_format.tabular else None,
        need_sensitive=model is None or bool(beside or model.needed_attributes),
        standardized=bool(values.get("standardize")) or values.get("scale") == "auto",
        keep_gaps=values.get("keep_gaps", True),
        work_dir=values["work_dir"],
        on_conversion=partial(_show_conversion, new_rows=model is not None),
        warn=warn,
    )
    with file_format.open(request) as data:
        yield data if file_format.tabular else _with_na(data, values)


@contextmanager
def opened_variables(values: Mapping[str, Any], model: "FitResult") -> Iterator["Data"]:
    """Open the files that a model is described by."""
    from fairaa_dask.inputs import formats
    from fairaa_dask.inputs.annotated import OBS, loaded_obs
    from fairaa_dask.inputs.encoder.options import Guesses
    from fairaa_dask.inputs.grids.labelled import Layout
    from fairaa_dask.interpretation.fitted_rows import identity_names
    from fairaa_dask.interpretation.variables import usual_sample_dims, variables_of

    paths, identities = values["inputs"], identity_names(model)
    if values["var"] == (OBS,) and len(paths) == 1 and formats.is_annotated_input(paths[0]):
        _refuse_other_formats({**values, "categorical": ()}, tabular=False)
        if values.get("na"):
            raise InputError("--na is for a matrix, and not for obs.")
        options = {"categorical": values["categorical"], "sample_weight": values["weights"]}
        with formats.opened_annotated(paths[0]) as source:
            obs = loaded_obs(source)
        yield variables_of(model, obs, **options)
        return
    file_format, (grid_dims, beside) = formats.format_of(paths), formats.outline_of(paths[0])
    _refuse_other_formats(values, tabular=file_format.tabular)
    guesses = Guesses(tuple(identities), model.provenance.weights)
    request = formats.FileRequest(
        paths=paths,
        sensitive=(),
        weights=values["weights"] or (guesses.weights if guesses.weights in beside else None),
        layout=Layout(
            sample_dims=values["sample_dim"] or usual_sample_dims(model, grid_dims),
            variables=values["var"],
            n_components=model.spec.encoder.components_of(next(iter(values["var"]), None)),
        ),
        encoder=None,
        # With `keep_gaps` this fills nothing, and unlike "ignore" it keeps a row without values.
        table=to_table_options({**values, "missing": "mean", "guesses": guesses}),
        need_sensitive=False,
        standardized=False,
        keep_gaps=True,
        work_dir=values["work_dir"],
        on_conversion=lambda found: _show_conversion(replace(found, values_filled=0)),
        warn=warn,
    )
    with file_format.open(request) as data:
        yield data if file_format.tabular else _with_na(data, values)


def without_options(*names: str) -> Callable[[click.Command], click.Command]:
    """Take from a command those of the shared options for its input that it has no use for."""

    def remove(command: click.Command) -> click.Command:
        command.params = [each for each in command.params if each.name not in names]
        return command

    return remove


def _refuse_other_formats(values: Mapping[str, Any], *, tabular: bool) -> None:
    """Raise if an option for arrays was given with tables, or the reverse."""
    options, reason = _FOR_ARRAYS, "Zarr and NetCDF input. In a table, --columns names the features"
    if not tabular:
        options = _FOR_COLUMNS + _FOR_PARSING
        reason = f"CSV, TSV and Parquet input, and {values['inputs'][0]} holds arrays"
    for name in options:
        if is_given(values.get(name)):
            raise InputError(f"--{name.replace('_', '-')} is for {reason}.")


def _with_na(data: "Data", values: Mapping[str, Any]) -> "Data":
    """Apply --na to arrays. A converted table has the markers with which it was converted."""
    if values.get("na") and data.provenance.table:
        raise InputError("The store is a converted table. Convert it again, and give --na there.")
    return data.with_na(values.get("na"))


def _show_conversion(conversion: "Conversion", *, new_rows: bool = False) -> None:
    """Print a conversion's summary and warnings, leaving standard output to --json if given."""
    command = click.get_current_context(silent=True)
    summary = "\n".join([*conversion.lines(new_rows=new_rows), ""])
    if command is not None and command.params.get("as_json"):
        note(summary)
    else:
        say(summary)
    for warning in conversion.warnings:
        warn(warning)


def _attributes_of(model: "FitResult | None") -> list[str]:
    """Return the names under which the fit found the attributes that a model needs."""
    if model is None or not model.needed_attributes:
        return []
    return list(model.provenance.sensitive) or [each.name for each in model.needed_attributes]
