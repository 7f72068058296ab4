"""Comparing the labels of an input's columns with those that a model knows."""

import re
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import xarray as xr

from fairaa_dask.errors import DataWarning, InputError

Labels = tuple[str, ...]


def column_labels(table: Any, without: Collection[str] = ()) -> Labels | None:
    """The labels, as text, of a frame's columns or of a DataArray's last dimension.

    It is None if there are none, or if they only count the columns from 0.
    """
    if isinstance(table, xr.DataArray):
        columns = table.indexes.get(table.dims[-1], ()) if table.dims else ()
    elif isinstance(table, xr.Dataset):
        columns = ()
    else:
        columns = getattr(table, "column_names", getattr(table, "columns", ()))
    kept = [label for label in columns if label not in without]
    return None if kept == list(range(len(kept))) else tuple(map(str, kept))


def check_same_labels(expected: Sequence[str] | None, given: Labels | None, rule: str) -> None:
    """Raise, beginning with the words `rule`, if both sides have labels and they differ."""
    if not expected or not given or tuple(expected) == given:
        return
    differences = {"missing": set(expected) - set(given), "not seen": set(given) - set(expected)}
    problems = [f"{kind}: {_some(labels)}" for kind, labels in differences.items() if labels]
    raise InputError(f"{rule}; {'; '.join(problems) or 'they are in another order'}.")


def archetype_order(S: Any, K: int) -> list[int]:
    """The archetype that each of the K columns of S stands for.

    Labels name the archetypes if they are the numbers from 0 after one prefix, such as "aa".
    """
    if labels := column_labels(S):
        prefix = re.sub(r"\d+$", "", labels[0])
        numbers = {f"{prefix}{k}": k for k in range(K)}
        if set(labels) == set(numbers):
            return [numbers[label] for label in labels]
        warnings.warn(
            f"The mixtures' columns ({_some(labels)}) do not name the archetypes 0 to {K - 1}, so "
            "they are taken by position.",
            DataWarning,
            stacklevel=2,
        )
    return list(range(K))


def is_unnamed(attribute: str) -> bool:
    """Whether this is the name that an attribute gets when it comes without one."""
    return bool(re.fullmatch(r"z\d*", attribute))


def _some(labels: Collection[str]) -> str:
    return ", ".join(map(repr, sorted(labels)[:8])) + (", …" if len(labels) > 8 else "")
