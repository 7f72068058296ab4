"""What happens to missing and infinite values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.numerics.rows import Rows


@dataclass(frozen=True, eq=False)
class Screen:
    """Stands between a read and its scans. NaN that it lets through counts as the column's mean."""

    drop: bool = False
    masked: np.ndarray | None = None
    """The columns that do not count, or None if all do."""
    policy: str | None = None
    """For rows that no survey has checked: the value of `missing` to hold them to."""
    feature_names: Sequence[str] | None = None

    def __call__(self, rows: Rows) -> Rows:
        if self.drop:
            absent = (
                self.absent(rows.X).any(axis=1) | np.isnan(rows.z).any(axis=1) | np.isnan(rows.w)
            )
            rows = rows[~absent] if absent.any() else rows
        if self.policy and not np.isfinite(rows.X).all():
            bad = np.isinf(rows.X) | (self.absent(rows.X) & (self.policy == "error"))
            for row, column in np.argwhere(bad)[:1]:
                raise bad_value(
                    rows.ids[row], column, self.feature_names, np.isinf(rows.X[row, column])
                )
        return rows

    def absent(self, X: np.ndarray) -> np.ndarray:
        """Which values of X, of shape (rows, d), are missing from columns that count."""
        return np.isnan(X) if self.masked is None else np.isnan(X) & ~self.masked


def bad_value(row: int, column: int, names: Sequence[str] | None, infinite: bool) -> InputError:
    place = f"row {row}, column {column}" + (f" ({names[column]!r})" if names else "")
    if infinite:
        return InputError(f"X holds infinity in {place}.")
    return InputError(
        f"X holds NaN in {place}. For data with missing values, use --missing drop or "
        "--missing mean (missing='drop' or 'mean' in Python)."
    )


def no_row_left(gaps: np.ndarray, n: int, names: Sequence[str] | None) -> InputError:
    """The error for `n` rows that were all dropped. `gaps` counts the NaN in each column."""
    column, cause = int(gaps.argmax()), "The attributes or the weights are missing in all of them."
    if gaps[column]:
        name = repr(names[column]) if names else column
        share = "every row" if gaps[column] == n else f"{gaps[column]:,} of the {n:,} rows"
        cause = f"Column {name} of X is missing in {share}; leave it out."
    return InputError(f"No row is left: every one has a missing value. {cause}")


def missing_attribute(name: str, row: int) -> InputError:
    return InputError(
        f"The attribute {name!r} is missing in row {row}. It is never filled in; "
        "--missing drop (missing='drop' in Python) leaves such rows out."
    )
