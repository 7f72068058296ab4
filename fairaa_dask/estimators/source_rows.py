"""Counting in the rows of the user's tables, some of which a conversion may have dropped."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fairaa_dask.estimators.fitted import Fitted
from fairaa_dask.io.arrays import SlicedArray
from fairaa_dask.io.data import Data

CONVERSION = "conversion"


def conversion_of(data: Data) -> Mapping[str, Any]:
    return data.description.get(CONVERSION) or {}


def has_gaps(data: Data) -> bool:
    """Whether the data are a table whose gaps were left as NaN, for the estimator to fill."""
    return bool(conversion_of(data).get("gaps_kept"))


def in_source_rows(fitted: Fitted, data: Data) -> Fitted:
    """`fitted` as if the fit itself had dropped and filled what the conversion did."""
    conversion, outcome = conversion_of(data), fitted.outcome
    if not conversion:
        return fitted
    # The conversion saw every gap, and counts a missing category once, not once for each label.
    n, filled = conversion["rows_read"], conversion["values_filled"]
    outcome = replace(outcome, n_dropped=n - outcome.n_samples, n_filled=filled)
    C, sample = fitted.C.tocoo(), data.identities["sample"]
    if C.shape[1] != n:
        assert isinstance(sample, SlicedArray)
        C = csr_array((C.data, (C.row, _values_at(sample, C.col))), (C.shape[0], n))
    return replace(fitted, C=csr_array(C), outcome=outcome)


def _values_at(array: SlicedArray, rows: np.ndarray) -> np.ndarray:
    """Only the chunks that hold these rows are read, each once."""
    step, found = int(np.max(array.row_chunks)), np.empty(len(rows), np.int64)
    for chunk in np.unique(rows // step).tolist():
        values = array.piece(chunk * step, min((chunk + 1) * step, array.shape[0])).whole()
        here = rows // step == chunk
        found[here] = values[rows[here] - chunk * step]
    return found
