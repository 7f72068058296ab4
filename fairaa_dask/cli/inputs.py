"""From a command's INPUT and options to `Data`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from fairaa_dask.cli.options import (
    to_table_options,
)
from fairaa_dask.cli.printing import say
from fairaa_dask.errors import InputError

if TYPE_CHECKING:
    import zarr

    from fairaa_dask.fit.result import FitResult
    from fairaa_dask.inputs.data import Data

_FOR_TABLES = (
    *("columns", "exclude", "categorical", "id", "sensitive_from_file"),
    *("encoding", "sep", "decimal", "skip_rows", "names", "na"),
)
_FOR_ARRAYS = ("var", "sample_dim", "feature_weights")


@contextmanager
def opened(values: Mapping[str, Any], model: "FitResult | None" = None) -> Iterator["Data"]:
    """The data that a command's `values` name. With `model`, they are read in its terms."""
    from fairaa_dask.inputs.tables.files import is_table

    if model is not None and values["feature_weights"]:
        raise InputError("The fit has settled the feature weights. Leave --feature-weights out.")
    tables = [is_table(place) for place in values["inputs"]]
    with (_tables if any(tables) else _arrays)(values, model) as data:
        yield data


def _refuse(values: Mapping[str, Any], options: Sequence[str], reason: str) -> None:
    for name in options:
        if values[name] is not False and values[name] not in (None, ()):
            raise InputError(f"--{name.replace('_', '-')} is for {reason}.")


@contextmanager
def _tables(values: Mapping[str, Any], model: "FitResult | None") -> Iterator["Data"]:
    """Parse the files once, into a store that lasts as long as the block."""
    from fairaa_dask.fit.transform import recipe_for
    from fairaa_dask.inputs.tables import convert
    from fairaa_dask.inputs.zarr_stores import open_data
    from fairaa_dask.storage.leases import work_folder

    _refuse(values, _FOR_ARRAYS, "Zarr and NetCDF input. In a table, --columns names the features")
    recipe = None
    if model is not None:
        recipe = recipe_for(model, values["columns"])
    with work_folder(values["work_dir"]) as folder:
        conversion = convert(
            values["inputs"],
            store := f"{folder}/table.zarr",
            to_table_options(values),
            work_dir=folder,
            recipe=recipe,
            need_sensitive=model is None or bool(model.needed_attributes),
            standardized=bool(values.get("standardize")),
            keep_gaps=True,
        )
        command = click.get_current_context(silent=True)
        summary = "\n".join([*conversion.lines(), ""])
        if command is not None and command.params.get("as_json"):
            click.echo(summary, err=True)
        else:
            say(summary)
        for warning in conversion.warnings:
            click.echo(f"Warning: {warning}", err=True)
        yield open_data(store, sensitive=conversion.sensitive, exact=True)


@contextmanager
def _arrays(values: Mapping[str, Any], model: "FitResult | None") -> Iterator["Data"]:
    from fairaa_dask.inputs.grids.files import netcdf_engine, open_netcdf, open_zarr_grid
    from fairaa_dask.inputs.grids.labelled import Layout
    from fairaa_dask.inputs.zarr_stores import open_data, open_node

    inputs, weights = values["inputs"], values["weights"]
    sensitive = values["sensitive"] or _attributes_of(model)
    layout = Layout(
        sample_dims=values["sample_dim"] or None,
        feature_weights=values["feature_weights"],
        variables=values["var"],
        like=None if model is None else model.grid,
    )
    netcdf = all(map(netcdf_engine, inputs))
    nodes = [open_node(place) for place in inputs if not netcdf_engine(place)]
    _refuse(values, _FOR_TABLES, f"CSV, TSV and Parquet input, and {inputs[0]} holds arrays")
    if netcdf:
        with open_netcdf(inputs, sensitive, weights, layout) as data:
            yield data
    elif len(inputs) > 1:
        raise InputError("Give one Zarr store, or NetCDF files, or tables.")
    elif layout.like or layout.sample_dims or layout.feature_weights or layout.variables[1:]:
        yield open_zarr_grid(nodes[0], inputs[0], sensitive, weights, layout)
    else:
        var = _with_gaps(nodes[0], next(iter(layout.variables), None), values)
        yield open_data(inputs[0], var, sensitive, weights)


def _with_gaps(
    node: "zarr.Group | zarr.Array", var: str | None, values: Mapping[str, Any]
) -> str | None:
    """The array to read for `var`: for a converted table's filled X, the one that has its gaps."""
    from fairaa_dask.inputs.tables.checks import OBSERVED
    from fairaa_dask.storage.format import KIND

    attrs: Mapping[str, Any] = node.attrs
    conversion = attrs.get("conversion", {}) if attrs.get(KIND) == "data" else {}
    if var not in (None, "X") or not conversion.get("values_filled"):
        return var
    if conversion.get("gaps_kept"):
        return OBSERVED
    if values.get("standardize"):
        click.echo(
            f"Warning: {values['inputs'][0]} does not record which of its values were filled, so "
            "they count in each column's scale. Convert the table again to scale by the observed "
            "values alone.",
            err=True,
        )
    return var


def _attributes_of(model: "FitResult | None") -> list[str]:
    """The names under which the fit found the attributes that a model needs."""
    needed = [attribute.name for attribute in model.needed_attributes] if model else []
    return list(model.provenance.sensitive) or needed if model and needed else []
