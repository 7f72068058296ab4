"""`fairaa transform` writes the mixtures of new rows under a saved model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from fairaa_dask.cli.cluster import cluster_options, connected
from fairaa_dask.cli.commands.export import keep_options, kept, show_withheld
from fairaa_dask.cli.help import Sectioned
from fairaa_dask.cli.importing import quick_imports
from fairaa_dask.cli.inputs import opened, reading_as_told
from fairaa_dask.cli.options import data_options, json_option, quiet_option
from fairaa_dask.cli.printing import say


@click.command(
    cls=Sectioned,
    short_help="Express new rows as mixtures of a result's archetypes.",
    examples=["personas.zarr next_month.csv --out scores.csv"],
)
@click.argument("result")
@click.option(
    "--out",
    metavar="PLACE",
    required=True,
    help="The store, or the .csv, .tsv, .parquet, .xlsx or .sav file, to write the mixtures to.",
)
@click.option(
    "--overwrite", is_flag=True, help="Replace earlier mixtures, or a table file, at --out."
)
@data_options
@click.option("--keep-errors", is_flag=True, help="Write each row's squared error too.")
@keep_options("outliers", "order")
@cluster_options
@quiet_option
@json_option
def transform(result: str, out: str, overwrite: bool, as_json: bool, **values: Any) -> None:
    """Write the mixtures S of the rows of INPUT, under the model in RESULT.

    A fair model needs each row's attribute, and looks for it under the name it had in the fit.
    """
    with quick_imports():
        from fairaa_dask.cli.outputs import check_places
        from fairaa_dask.cli.summary import segments_json
        from fairaa_dask.execution.preflight import check_cluster
        from fairaa_dask.fit.descriptions.segments import size_text
        from fairaa_dask.fit.saving import load_result, save_mixtures
        from fairaa_dask.records.table_files import check_file
        from fairaa_dask.storage import codec as records

    check_places([result, *values["inputs"]], out, work_dir=values["work_dir"])
    model = reading_as_told(load_result(result), values)
    with _store_for(out, values, overwrite=overwrite) as store, connected(values):
        check_cluster(out=store)
        with opened(values, model) as data:
            check_cluster(data)
            if store != out:
                check_file(out, overwrite=overwrite, rows=data.X.shape[0])
            counts, segments = save_mixtures(model, data, store, overwrite=overwrite)
    if as_json:
        sizes = segments_json(segments, model.names)
        say(records.as_json({**counts, "segments": sizes, "out": out}), out)
    else:
        fates = {
            "dropped": counts["n_dropped"] - counts["n_empty"],
            "left empty": counts["n_empty"],
        }
        others = "".join(f" ({count:,} {fate})" for fate, count in fates.items() if count)
        text = [f"Wrote the mixtures of {counts['n_samples']:,} rows{others} to {out}."]
        text += [f"  {x} leads {size_text(segments, k)}" for k, x in enumerate(model.labels)]
        say("\n".join(text), out)


@contextmanager
def _store_for(out: str, values: Mapping[str, Any], *, overwrite: bool) -> Iterator[str]:
    """Give the store to write: `out` itself, or a temporary one that is then exported to it."""
    from fairaa_dask.inputs.tables.files import has_table_name
    from fairaa_dask.records.export import export
    from fairaa_dask.records.table_files import check_file
    from fairaa_dask.storage.format import MIXTURES
    from fairaa_dask.storage.leases import work_folder
    from fairaa_dask.storage.publishing import check_target

    if not has_table_name(out):
        check_target(out, MIXTURES, overwrite=overwrite)
        yield out
        return
    check_file(out, overwrite=overwrite)
    with work_folder(values["work_dir"]) as folder:
        yield (store := f"{folder}/mixtures.zarr")
        _, withholding = export(store, out, keep=kept(values), work_dir=folder, overwrite=overwrite)
    show_withheld(withholding)
