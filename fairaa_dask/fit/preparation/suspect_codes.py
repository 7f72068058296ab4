"""Names the values of X that look like codes for a missing value, from rows that a fit has drawn.

They stay numbers, since only the user can tell. Each warning gives the option that makes them gaps.
"""

import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fairaa_dask.errors import DataWarning, option
from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.encoder import unlogged
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.numerics.moments import stands_apart, wild_values

_SURVEY_CODES = frozenset(
    code
    for nines in (10**digits - 1 for digits in range(1, 9))
    for code in (nines, nines - 1, nines - 2, nines // 9 * 8, nines // 9 * 7)
)
"""What surveys write for "refused" and "don't know": 7, 8, 9, 77, 88, 97, 98, 99, 777 and so on."""
_ENTRIES, _COLUMNS = 2**22, 1_000
"""The most of the sample whose values are counted, which bounds the time."""
_REPEATS = 3
"""A negative value that occurs less often may be a real one, as may one in fewer columns."""
_FEW_VALUES = 20
"""A column with no more values than this holds answers or counts, and not measurements."""
_LAST_ANSWER = 0.03, 10
"""The share and the number of rows that show a column's highest value to be no thin tail."""
_CODES_SHOWN = 8


def warn_of_suspect_codes(
    data: Data, sample: np.ndarray, far: np.ndarray, missing: str | None
) -> None:
    """Warn of each suspect in a random sample or in the farthest rows, both of shape (rows, d).

    `missing` is the value that the fit would need for that parameter if X had gaps, or None.
    """
    rows, labels = _as_given(sample, data.log), data.column_labels
    found = defaultdict(set, _usual_codes(rows))
    for code, columns in wild_values([sample, far]).items():
        found[code] |= set(columns) - set(data.log)
    suspects = [(code, sorted(columns)) for code, columns in sorted(found.items()) if columns]
    for code, columns in suspects[:_CODES_SHOWN]:
        names = listed(columns, 5, lambda j: repr(labels[j] if labels else j))
        shown = f"{code:.0f}" if code.is_integer() and abs(code) < 1e11 else f"{code:.7g}"
        warnings.warn(
            f"{shown} looks like a code for a missing value, and is used as a number (in column"
            f"{'s' * (len(columns) > 1)} {names}). If it is one, "
            f"{_advice(code, columns, rows, data, missing)}.",
            DataWarning,
            stacklevel=2,
        )


def _advice(
    code: float, columns: list[int], rows: np.ndarray, data: Data, missing: str | None
) -> str:
    """Say how to make a code a gap: column by column, if it may be a real value elsewhere."""
    value = str(rows.dtype.type(code)).removesuffix(".0")
    elsewhere = np.delete((rows == code).any(axis=0), columns).any()
    # In a table a marker also holds for the attributes, the weights and the ID.
    markers, more = [value], ""
    if elsewhere or (data.provenance.table and 0 <= code < 999):
        names = data.feature_names
        markers = [f"{names[j] if names else j}={value}" for j in columns[:_FEW_VALUES]]
        more = ", and likewise for the other columns" * (len(columns) > len(markers))
    gaps = f" and {option('missing', missing)}" if missing else ""
    return f"give `na={value if markers == [value] else markers}`{gaps}{more}"


def _as_given(X: np.ndarray, log: Sequence[int]) -> np.ndarray:
    """Undo the logarithms in X, of shape (rows, d), so that whole numbers are whole again."""
    if not log:
        return X
    X = unlogged(X, log).astype(X.dtype)
    values = X[:, log]
    X[:, log] = np.where(np.isclose(values, np.rint(values), 1e-5, 0), np.rint(values), values)
    return X


def _usual_codes(X: np.ndarray) -> dict[float, set[int]]:
    """Return each code with the columns of X, of shape (rows, d), in which it stands out."""
    if not len(X):
        return {}
    lowest, highest = np.fmin.reduce(X), np.fmax.reduce(X)
    negative = (lowest < 0) & (lowest == np.rint(lowest))
    possible = np.flatnonzero(negative | np.isin(highest, list(_SURVEY_CODES)))
    counted = possible[:: -(-len(possible) // _COLUMNS) or 1]
    some = X[:: -(-len(X) * len(counted) // _ENTRIES) or 1, counted].T
    tallies = {
        j: np.unique(values[~np.isnan(values)], return_counts=True)
        for j, values in zip(counted.tolist(), some, strict=True)
    }

    found: dict[float, set[int]] = defaultdict(set)
    for j, (values, counts) in tallies.items():
        high = _high_codes(values, counts)
        rest = len(values) - len(high)
        for code in (*high, *_low_code(values[:rest], counts[:rest])):
            found[code].add(j)
    found[-1.0] |= _minus_one_below_zero(tallies)

    # Where most columns that end in a value show it to be a code, it is one in the others too.
    for code, columns in found.items():
        ending = (lowest == code) | (highest == code)
        if len(columns) >= _REPEATS and 2 * len(columns) > ending[counted].sum():
            others = set(np.flatnonzero(ending).tolist()) - columns
            columns.update(j for j in others if not _goes_on(X[:, j], code))
    return found


def _goes_on(values: np.ndarray, code: float) -> bool:
    """Tell whether a column holds only signs, or has values other than 0 next to `code`."""
    others = values[(values != code) & ~np.isnan(values)]
    signs = len(others) and (others == -code).all()
    return bool(signs or ((np.abs(others - code) <= 1) & (others != 0)).any())


def _low_code(values: np.ndarray, counts: np.ndarray) -> list[float]:
    """Return a column's lowest value if it is negative, repeated, and set off from the others.

    `values` are the column's distinct values in order, and `counts` their rows.
    """
    if len(values) < 3 or values[0] >= 0 or values[0] % 1 or counts[0] < _REPEATS:
        return []
    code, rest = float(values[0]), values[1:]
    few = len(rest) <= _FEW_VALUES
    if few and (rest[0] < 0 or rest[-1] <= 1):  # a scale with two signs
        return []
    if code != -1 and 2 * counts[values == 0].sum() > counts.sum():  # a fee among zeros
        return []
    apart = stands_apart(code, rest[0], rest[-1]) and _is_gap(rest[0] - code, rest)
    return [code] if apart else []


def _high_codes(values: np.ndarray, counts: np.ndarray) -> list[float]:
    """Return the survey codes with which a column ends, if they are set off from its answers."""
    codes: list[float] = []
    for end in range(len(values) - 1, 1, -1):
        if float(values[end]) not in _SURVEY_CODES or 2 * counts[end:].sum() > counts.sum():
            break
        rest, first, last = values[:end], float(values[end]), float(values[-1])
        share, rows = _LAST_ANSWER
        answers = end <= _FEW_VALUES and not (rest % 1).any()
        if answers and counts[end - 1] >= max(share * counts.sum(), rows):
            apart = last >= 9 and _is_gap(first - rest[-1], rest)
        else:
            far = stands_apart(first, rest[0], rest[-1])
            apart = far and first > 9 and last >= 99 and counts[end:].sum() > 1
        if apart:
            codes = values[end:].tolist()
    return codes


def _is_gap(step: float, values: np.ndarray) -> bool:
    """Tell whether a step is clearly longer than those between a column's distinct values."""
    return bool(step > 1.5 * np.median(np.diff(values)))


def _minus_one_below_zero(tallies: dict[int, tuple[np.ndarray, np.ndarray]]) -> set[int]:
    """Return the columns of genotypes or counts that hold −1, which no gap sets off from 0.

    Unlike a true −1 it has no −2 below it in other columns, and it is not the thin end of a tail.
    """
    genotypes, counts, signed = set(), set(), 0
    for j, (values, rows) in tallies.items():
        signed += bool(np.isin([-2, -1], values).all())
        if len(values) < 3 or values[:2].tolist() != [-1, 0] or (values % 1).any():
            continue
        if values[-1] == 2 and rows[0] >= _REPEATS:
            genotypes.add(j)
        elif values[-1] > 2 and not rows[0] < rows[1] < rows[2] / 1.5:
            counts.add(j)
    found = genotypes | (counts if len(counts) >= _REPEATS else set())
    return found if len(found) > signed else set()
