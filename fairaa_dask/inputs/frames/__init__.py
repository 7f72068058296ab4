"""Reading pandas, Polars, Arrow and Dask frames, and telling them from other inputs.

`table` presents a frame's rows to the encoder, and `encoding` puts a whole frame through it. A Dask
frame is read by `partitions`, and `order` checks that its rows pair with the values beside it.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.inputs.encoder import fold
from fairaa_dask.inputs.encoder.wording import listed

FIX_THE_ORDER = "Fix the order first, with df = df.persist() or by writing df to Parquet"


def is_frame(values: Any) -> bool:
    """Tell whether `values` is a pandas or Dask frame, as opposed to a series or an array."""
    return isinstance(values, pd.DataFrame) or (is_dask_frame(values) and values.ndim == 2)


def is_dask_frame(values: Any) -> bool:
    """Tell whether `values` is a Dask frame or series, without the slow import of those."""
    return type(values).__module__.startswith("dask.dataframe")


def as_pandas(values: Any) -> Any:
    """Return a Polars or Arrow object as pandas, without a copy, and anything else as it is."""
    library = type(values).__module__.partition(".")[0]
    if library == "polars":
        if not hasattr(values, "to_pandas"):
            raise InputTypeError(
                "A Polars LazyFrame cannot be read by rows. Call collect() on it, or write it to "
                "Parquet and read that with dask.dataframe or `fairaa convert`."
            )
        return values.to_pandas(use_pyarrow_extension_array=True)
    return values.to_pandas(types_mapper=pd.ArrowDtype) if library == "pyarrow" else values


def members(given: Any) -> list[Any]:
    """List the arrays and frames that an argument for attributes or weights is made of."""
    if isinstance(given, Mapping):
        return list(given.values())
    if isinstance(given, list | tuple) and len(given) and getattr(given[0], "ndim", 0):
        return list(given)
    return [] if given is None or np.isscalar(given) else [given]


def column_names(given: Any, available: Collection[Any], n: int | None) -> list[str]:
    """Return the names that `given` lists, or none if it holds values for the `n` rows."""
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        return []
    distinct, absent = len(set(names)) == len(names), [x for x in names if x not in available]
    if absent and not isinstance(given, str) and (len(names) == n or not distinct):
        return []
    if absent:
        known = listed(available, 20) or "no names"
        raise InputError(f"X has nothing named {absent[0]!r}. It has: {known}.")
    if not distinct and len(names) != n:
        raise InputError("The same attribute is named twice.")
    return list(names) if distinct else []


def label_of(columns: Iterable[Any], name: str) -> Any:
    """Return a frame's label for the column `name`, in any letter case, or None if it has none."""
    alike = [label for label in columns if fold(str(label)) == fold(name)]
    found = [label for label in alike if str(label) == name] or alike
    if len(found) > 1:
        raise InputError(f"X has several columns named {name!r}.")
    return next(iter(found), None)
