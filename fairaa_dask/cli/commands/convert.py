"""The command `fairaa convert`, which writes tables as a data store."""

import json
from functools import partial
from typing import Any

import click

from fairaa_dask.cli.help import Sectioned
from fairaa_dask.cli.importing import quick_imports
from fairaa_dask.cli.options import input_options, json_option, table_options, to_table_options
from fairaa_dask.cli.printing import say, warn


@click.command(
    cls=Sectioned,
    short_help="Turn CSV, TSV or Parquet files into a Zarr store.",
    examples=["'customers/*.csv' --sensitive sex --id customer --out customers.zarr"],
    common=["--sensitive", "--id", "--columns", "--exclude"],
)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--out", metavar="STORE", required=True, help="The Zarr store to write.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier data store at --out.")
@input_options
@table_options
@json_option
def convert(
    inputs: tuple[str, ...], out: str, overwrite: bool, as_json: bool, **values: Any
) -> None:
    """Turn tables into a Zarr store, to fit many times without parsing them again.

    Each INPUT is a CSV, TSV or Parquet file, a glob or a folder. CSV and TSV may be gzipped.
    """
    with quick_imports():
        from fairaa_dask.cli.outputs import check_places, check_store_name
        from fairaa_dask.inputs.tables import convert as convert_tables
        from fairaa_dask.storage.publishing import publishing

    check_places(inputs, out, work_dir=values["work_dir"])
    check_store_name(out)
    writing = partial(publishing, overwrite=overwrite)
    conversion = convert_tables(
        inputs, out, to_table_options(values), writing=writing, work_dir=values["work_dir"]
    )
    if as_json:
        say(json.dumps(conversion.to_json(), indent=2), out)
    else:
        say("\n".join([*conversion.lines(), f"Wrote {out}."]), out)
    for warning in conversion.warnings:
        warn(warning)
