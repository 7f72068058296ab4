"""Reading a small table file that has a row for each known archetype."""

from pathlib import Path

import numpy as np
import pandas as pd
import zarr

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.table import HEAD_ROWS
from fairaa_dask.inputs.tables import convert
from fairaa_dask.inputs.tables.files import find_files
from fairaa_dask.inputs.tables.opening import open_source
from fairaa_dask.limits import MAX_ARCHETYPES
from fairaa_dask.storage.leases import work_folder
from fairaa_dask.storage.locations import Location
from fairaa_dask.storage.publishing import writing_in_place


def read_archetypes(path: Location, work_dir: Location | None) -> pd.DataFrame:
    """Return the file's numeric columns, followed by those that hold any words, as text."""
    files, _ = find_files([path])
    if len(files) > 1:
        raise InputError(f"`archetypes` takes one file, and {path} stands for {len(files)}.")
    with work_folder(work_dir) as folder:
        source = open_source(files[0], TableOptions(), None, Path(folder))
        if (K := len(source.first_values(source.names[0]))) > MAX_ARCHETYPES:
            count = f"{K:,}{' or more' * (K >= HEAD_ROWS)}"
            raise InputError(f"{path} has {count} rows; the limit is {MAX_ARCHETYPES} archetypes.")
        unnamed = tuple(filter(source.is_unnamed, source.names))
        options = TableOptions(as_is=("*",), exclude=unnamed, missing="ignore")
        store = f"{folder}/table.zarr"
        features = convert(path, store, options, writing=writing_in_place, work_dir=folder).features
        values = np.asarray(zarr.open_array(store, path="X", mode="r")[:])
        if len(values) < K:
            raise InputError(f"Every row of {path} must be an archetype, and one has no number.")
        texts = {name: source.entries(name) for name in source.names if name not in features}
    others = {name: x.values().to_pylist() for name, x in texts.items() if x.is_word.any()}
    return pd.DataFrame(values, columns=features).assign(**others)
