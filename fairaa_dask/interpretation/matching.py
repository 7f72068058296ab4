"""Pairs the rows of other data with the rows of a fit: by their identities, or else by position.

An identity is an ID, a frame's index or a coordinate of the samples.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.inputs.encoder import fold
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.inputs.labels import may_number_rows, with_times

Match = Literal["auto", "position"]

_ROW_NUMBER = "row number"
_DEFAULT_NAME = "id"
"""The name of an index that came without one."""


@dataclass(frozen=True, eq=False)
class RowLabels:
    """What is known of which rows a fit, or other data, has."""

    n_source: int
    """The rows that were given, with those that were then dropped."""
    kept: np.ndarray | None
    """The numbers of the rows that were not dropped, or None if none was."""
    identities: Mapping[str, xr.Variable]
    """Each has a value for each kept row, with times as a store holds them."""
    is_table: bool
    """Whether the columns have names, so that a frame of these rows would be indexed by number."""
    shuffled: bool = False
    """Whether the rows came out of a shuffle, in an order that nobody chose."""
    files: tuple[str, ...] = ()
    by_position: str = "use `match='position'`"
    """How the caller asks that these rows be paired by position."""

    @property
    def advice(self) -> str:
        return f"If the rows are the fit's, in its order, {self.by_position}."

    def __len__(self) -> int:
        return self.n_source if self.kept is None else len(self.kept)

    @property
    def numbers(self) -> np.ndarray:
        """Each kept row's number in the source."""
        return np.arange(self.n_source) if self.kept is None else self.kept

    def indexed_by_numbers_of(self, other: "RowLabels") -> bool:
        """Tell whether these rows have just an unnamed index, which selects from `other`'s rows."""
        if len(self.identities) != 1 or not other.is_table or other.identities or other.shuffled:
            return False
        [index] = self.identities.values()
        if not may_number_rows(index.dtype, index.attrs):
            return False
        return bool(index.values.min() >= 0 and index.values.max() < other.n_source)


@dataclass(frozen=True, eq=False)
class Pairing:
    """Says which of the fit's rows each row of the data is."""

    places: np.ndarray | None
    """For each row of the data, its row of S or -1. It is None if they are S's rows, in order."""
    by: str
    """The identities that were compared, or "position"."""


def pair_rows(fit: RowLabels, data: RowLabels, match: Match) -> Pairing:
    """Find the fit's row for each row of the data, or raise if that is in doubt."""
    if match == "auto" and fit.identities and data.identities:
        return _by_identity(fit, data, _comparable_names(fit, data))
    if match == "auto" and (pairing := _by_row_number(fit, data)):
        return pairing
    if fit.shuffled or data.shuffled:
        raise InputError(
            f"The rows of the {'fit' if fit.shuffled else 'data'} went through a shuffle of a Dask "
            "frame, so they cannot be paired by position. Give both frames the same ID as their "
            "index."
        )
    if match == "auto" and fit.files != data.files and sorted(fit.files) == sorted(data.files):
        raise InputError(
            f"The fit read these files in another order: {listed(fit.files)}. Keep to that one."
        )
    if (pairing := _by_position(fit, data)) is None:
        raise InputError(_unequal_counts(fit, data))
    if match == "auto":
        _warn_of_unused_index(fit, data)
    return pairing


def _by_position(fit: RowLabels, data: RowLabels) -> Pairing | None:
    """Pair the data with the rows that the fit was given or that it kept, if they are as many."""
    if data.n_source == len(fit):
        return Pairing(data.kept, "position")
    if data.n_source == fit.n_source:
        return Pairing(pd.Index(fit.numbers).get_indexer(data.numbers), "position")
    return None


def _by_row_number(fit: RowLabels, data: RowLabels) -> Pairing | None:
    """Pair a frame that was filtered or sorted with the table that it was taken from."""

    def numbered(rows: RowLabels) -> RowLabels:
        return replace(rows, identities={_ROW_NUMBER: xr.Variable("sample", rows.numbers)})

    if data.indexed_by_numbers_of(fit):
        pairing = _by_identity(numbered(fit), data, {_ROW_NUMBER: next(iter(data.identities))})
    elif fit.indexed_by_numbers_of(data):
        pairing = _by_identity(fit, numbered(data), {next(iter(fit.identities)): _ROW_NUMBER})
        if pairing.places is not None and data.n_source == fit.n_source and _is_unsorted(fit):
            warnings.warn(
                "The fit's frame had an index that is out of order, and the data's rows are "
                f"numbered from 0. They are matched to that index, as pandas would. {data.advice}",
                DataWarning,
                stacklevel=2,
            )
    else:
        return None
    return replace(pairing, by="the frame's index")


def _comparable_names(fit: RowLabels, data: RowLabels) -> dict[str, str]:
    """Return the data's name for each of the fit's identities that it has too."""
    theirs = {fold(name): name for name in data.identities}
    names = {name: theirs[fold(name)] for name in fit.identities if fold(name) in theirs}
    both = [*fit.identities, *data.identities]
    if not names and len(both) == 2 and _DEFAULT_NAME in both:
        names = {both[0]: both[1]}
    if not names:
        raise InputError(
            f"The fit's rows are identified by {listed(fit.identities)}, and the data's by "
            f"{listed(data.identities)}. If those mean the same, give them one name. {data.advice}"
        )
    for ours, other in names.items():
        pair = fit.identities[ours], data.identities[other]
        by_fit, by_data = (may_number_rows(each.dtype, each.attrs) for each in pair)
        # IDs from 1 would overlap row numbers from 0 nearly everywhere, and all be off by one.
        if by_fit != by_data and not np.array_equal(np.sort(pair[0]), np.sort(pair[1])):
            raise InputError(
                f"The {'fit' if by_fit else 'data'} had an index of numbers without a name, which "
                f"need not mean the same as the {'data' if by_fit else 'fit'}'s "
                f"{other if by_fit else ours!r}. Give both the same index, with the same name. "
                + data.advice
            )
    return names


def _by_identity(fit: RowLabels, data: RowLabels, names: Mapping[str, str]) -> Pairing:
    """Pair the rows that agree in all of `names`, which maps the fit's names to the data's."""
    pairs = [_of_one_type(fit.identities[x], data.identities[y]) for x, y in names.items()]
    ours, theirs = (
        pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
        for levels in zip(*pairs, strict=True)
    )
    by = listed(names)
    # Labels that agree row for row leave no doubt, even if some repeat.
    if ours.equals(theirs):
        return Pairing(None, by)
    if fit.kept is not None and len(theirs) == fit.n_source and ours.equals(theirs[fit.kept]):
        return Pairing(pd.Index(fit.kept).get_indexer(np.arange(len(theirs))), by)
    for whose, index in (("the fit's", ours), ("the data's", theirs)):
        if not index.is_unique:
            raise InputError(
                f"Rows cannot be matched by {by}, since several of {whose} have "
                f"{_examples(index[index.duplicated()], 1)}. Give each row its own. {data.advice}"
            )
    places = ours.get_indexer(theirs)
    if (places < 0).all():
        raise InputError(
            f"No row of the data is one of the fit's. In the fit, {by} has {_examples(ours, 3)}, "
            f"and in the data it has {_examples(theirs, 3)}. {data.advice}"
        )
    return Pairing(places, by)


def _of_one_type(first: xr.Variable, second: xr.Variable) -> tuple[pd.Index, pd.Index]:
    """Return two identities so that they compare equal where they mean the same."""
    arrays = [with_times(each).values for each in (first, second)]
    kinds = {array.dtype.kind for array in arrays}
    common: Any = None
    if kinds == {"f"}:  # a coordinate may have been stored in single precision
        common = min((array.dtype for array in arrays), key=lambda dtype: dtype.itemsize)
    elif "M" in kinds and kinds <= set("MOSTU"):
        common = "datetime64[us]"
    elif kinds & set("OSTU"):
        return _as_text(arrays[0]), _as_text(arrays[1])
    try:
        ours, theirs = (pd.Index(array.astype(common or array.dtype)) for array in arrays)
    except (TypeError, ValueError):  # the text is no time
        return _as_text(arrays[0]), _as_text(arrays[1])
    return ours, theirs


def _as_text(values: np.ndarray) -> pd.Index:
    """Write identities as text. pandas makes floats of whole numbers beside a gap."""
    items = values.tolist() if values.dtype.kind != "S" else values.astype(str).tolist()
    return pd.Index([str(int(x) if type(x) is float and x.is_integer() else x) for x in items])


def _examples(index: pd.Index, most: int) -> str:
    return listed(map(str, index[:most].tolist())) + ", …" * (most > 1 and len(index) > most)


def _is_unsorted(rows: RowLabels) -> bool:
    """Tell whether the rows have an unnamed index of numbers that do not rise."""
    return any(
        not pd.Index(index.values).is_monotonic_increasing
        for index in rows.identities.values()
        if may_number_rows(index.dtype, index.attrs)
    )


def _warn_of_unused_index(fit: RowLabels, data: RowLabels) -> None:
    """Warn if the data look like a frame that was sorted, and are paired as they stand."""
    if _is_unsorted(data) and not fit.identities:
        warnings.warn(
            "The data's index is out of order, but the fit's rows have no identities to match it "
            f"to, so the rows are paired by position. {data.advice}",
            DataWarning,
            stacklevel=2,
        )


def _unequal_counts(fit: RowLabels, data: RowLabels) -> str:
    kept = "" if fit.kept is None else f", of which it kept {len(fit):,}"
    advice = "Give the same rows in the same order, or give both an ID (an index, or `id`)."
    if fit.identities:
        advice = (
            f"To match them by {listed(fit.identities)}, give that as the data's index or as `id`."
        )
    return (
        f"The data have {data.n_source:,} rows and the fit had {fit.n_source:,}{kept}, so they "
        f"cannot be paired by position. {advice}"
    )
