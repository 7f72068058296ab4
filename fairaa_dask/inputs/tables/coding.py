"""Reading a pandas or Dask frame by a `Recipe`, and making the recipe for one.

Text is judged by `cells`, as a file's is, so a file and its frame give the same X.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.inputs.attributes import Label
from fairaa_dask.inputs.recipe import Categorical, Form, Recipe, fold
from fairaa_dask.inputs.tables.cells import (
    LOOKALIKE,
    MARKERS,
    Cells,
    Coder,
    Spelling,
    as_floats,
    label_like,
    matches,
    one_hot,
    seem_categories,
    typed_labels,
)
from fairaa_dask.inputs.tables.checks import check_names
from fairaa_dask.inputs.tables.recipe import listed, shown
from fairaa_dask.inputs.tables.scan import too_many_labels
from fairaa_dask.limits import MAX_GROUPS

UNSEEN = "\0unseen"
"""A column beside the features: for each row, the first column that has a new category in it."""
_JUDGED_ROWS = 1_000
"""The rows that decide whether a column of text is meant as numbers."""


def label_of(columns: Iterable[Any], name: str) -> Any:
    """Return a frame's label for the column `name`, in any letter case, or None if it has none."""
    alike = [label for label in columns if fold(str(label)) == fold(name)]
    found = [label for label in alike if str(label) == name] or alike
    if len(found) > 1:
        raise InputError(f"X has several columns named {name!r}.")
    return next(iter(found), None)


@dataclass(frozen=True, eq=False)
class FrameCoder:
    """Splits a frame, or a partition of one, into a recipe's features and the columns beside."""

    recipe: Recipe
    labels: dict[str, Any]
    """The frame's label for each column that the recipe makes features of."""
    beside: list[Any]
    """The labels of the attributes and the weights."""
    ids: list[Any]
    """The labels of the columns that identify the rows."""
    allow_unseen: bool

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        columns: pd.Index,
        beside: Sequence[Any],
        ids: Sequence[Any] = (),
        *,
        allow_unseen: bool,
    ) -> "FrameCoder":
        """Find the recipe's columns among a frame's, or raise if any is absent."""
        exact = set(columns.drop_duplicates(keep=False))
        labels = {x: x if x in exact else label_of(columns, x) for x in recipe.columns}
        if absent := [name for name, label in labels.items() if label is None]:
            raise InputError(
                f"X has no column {listed(absent)}, which the model needs. "
                f"Its columns are {listed(columns, 20)}."
            )
        return cls(recipe, labels, list(beside), list(ids), allow_unseen)

    @property
    def used(self) -> list[Any]:
        """The labels of all the columns that are read."""
        return list(dict.fromkeys([*self.labels.values(), *self.beside, *self.ids]))

    def __call__(self, part: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
        """Return the features, of shape (rows, d), and the columns beside them."""
        numbers, categories, beside, kept = self._read(part)
        blocks, unseen = [numbers], np.full(len(part), -1)
        for place, (column, cells) in enumerate(
            zip(self.recipe.categorical, categories, strict=True)
        ):
            texts = _texts(cells, kept)
            coder = Coder(column.column, texts, column.labels, "category", self.allow_unseen)
            codes = coder(cells.texts)[cells.rows]
            unseen[(codes == coder.count) & kept & (unseen < 0)] = place
            blocks.append(one_hot(codes, coder.count))
        names = [column.column for column in self.recipe.categorical]
        beside[UNSEEN] = pd.Categorical.from_codes(unseen, names)
        for label in self.ids:
            if label not in self.beside:
                beside[label] = part[label].array
        return np.hstack(blocks, dtype=self.recipe.dtype), beside

    def spellings(self, part: pd.DataFrame) -> list[set[str]]:
        """Return the texts that each categorical column has in the rows that a fit keeps."""
        _, categories, _, kept = self._read(part)
        return [set(_texts(cells, kept)[: 2 * MAX_GROUPS]) for cells in categories]

    def _read(self, part: pd.DataFrame) -> tuple[np.ndarray, list[Cells], pd.DataFrame, np.ndarray]:
        """Return the numbers, the categories, the columns beside, and which rows are kept."""
        recipe = self.recipe
        numbers = np.empty((len(part), len(recipe.numeric)))
        for place, name in enumerate(recipe.numeric):
            numbers[:, place] = _numbers(part[self.labels[name]], self._spelling(name))
        categories = [
            _cells(part[self.labels[x.column]], self._spelling(x.column))
            for x in recipe.categorical
        ]
        beside = pd.DataFrame({x: self._attribute(part[x]) for x in self.beside}, part.index)
        dropped = beside.isna().to_numpy(bool).any(axis=1) & (recipe.missing != "error")
        if recipe.missing == "drop":
            gaps = [np.isnan(numbers).any(axis=1), *(cells.missing for cells in categories)]
            dropped |= np.logical_or.reduce(gaps)
        return numbers, categories, beside, ~dropped

    def _attribute(self, column: pd.Series) -> Any:
        """Return a column's values as the fit's files gave them, if it was their attribute."""
        for known in self.recipe.sensitive:
            if known.column and fold(known.column) == fold(str(column.name)):
                spelling = self._spelling(known.column)
                if known.kind == "continuous":
                    return _numbers(column, spelling)
                return _groups(_cells(column, spelling), known.labels[0])
        return column.array

    def _spelling(self, column: str) -> Spelling:
        return Spelling(self.recipe.form.decimal or ".", self.recipe.form.na).in_column(column)


def frame_recipe(frame: Any, categorical: Sequence[str], beside: list[Any], missing: Any) -> Recipe:
    """Make the recipe for a frame: its columns of numbers, then the `categorical` ones.

    It reads a Dask frame once. The recipe has no attributes or fill values, which only a fit finds.
    """
    chosen = {name: label_of(frame.columns, name) for name in categorical}
    if absent := [name for name, label in chosen.items() if label is None]:
        raise InputError(
            f"X has no column {listed(absent)}, which categorical names. "
            f"Its columns are {listed(frame.columns, 20)}."
        )
    if twice := list(frame.columns[frame.columns.duplicated()]):
        raise InputError(f"X has several columns named {twice[0]!r}.")
    names = [str(label) for label in dict.fromkeys(chosen.values())]
    others = [label for label in frame.columns if label not in (*chosen.values(), *beside)]
    numeric = _numeric_columns(frame, others)
    single = all(frame.dtypes[label] == np.float32 for label in numeric) and not names
    recipe = Recipe(
        # A frame has its own mark for a missing value, so NA among its labels is Namibia.
        form=Form(None, None, None, None, (), tuple(f"{name}=" for name in names)),
        numeric=tuple(map(str, numeric)),
        categorical=tuple(Categorical(name, ()) for name in names),
        dtype="float32" if single else "float64",
        missing=missing,
        fill=(),
        sensitive=(),
        id=None,
        weights=None,
    )
    coder = FrameCoder.of(recipe, frame.columns, beside, allow_unseen=False)
    if isinstance(frame, pd.DataFrame):
        found = [coder.spellings(frame)]
    else:
        found = dask.compute(*map(dask.delayed(coder.spellings), frame[coder.used].to_delayed()))
    columns = [
        _categorical(name, set().union(*texts)) for name, *texts in zip(names, *found, strict=True)
    ]
    marked = tuple(f"{x.column}=" for x in columns if set(x.labels) & set(MARKERS))
    recipe = replace(recipe, categorical=tuple(columns), form=replace(recipe.form, na=marked))
    check_names(recipe)
    return recipe


def _categorical(name: str, texts: set[str]) -> Categorical:
    labels = typed_labels(texts)
    if len(labels) > MAX_GROUPS:
        raise too_many_labels(name, "categories")
    if not labels:
        raise InputError(f"The column {name!r} has no values in the rows that are kept.")
    return Categorical(name, labels)


def _numeric_columns(frame: Any, labels: list[Any]) -> list[Any]:
    """Return those of `labels` that hold numbers, also as text, and warn of the rest."""
    if not (texts := [label for label in labels if not _is_number(frame.dtypes[label])]):
        return labels
    first = _first_part(frame[texts])
    if left_out := [x for x in texts if not _mostly_numbers(first[x].iloc[:_JUDGED_ROWS])]:
        warnings.warn(
            f"Left out {listed(left_out)}: not numbers, and not named in categorical.",
            DataWarning,
            stacklevel=2,
        )
    return [label for label in labels if label not in left_out]


def text_columns(frame: Any, without: Sequence[Any]) -> dict[Any, bool] | None:
    """Find the columns that do not hold numbers, and tell of each whether it holds categories.

    It is None if every column has a numeric type. A Dask frame is judged by its first partition.
    """
    if twice := list(frame.columns[frame.columns.duplicated()]):
        raise InputError(f"X has several columns named {twice[0]!r}.")
    if not (texts := [x for x, kind in frame.dtypes.items() if not _is_number(kind)]):
        return None
    found = {}
    for label, column in _first_part(frame[[x for x in texts if x not in without]]).items():
        first = column.dropna().iloc[:_JUDGED_ROWS]
        if column.dtype.kind in "mM" or not all(map(pd.api.types.is_hashable, first)):
            found[label] = False
        elif not _mostly_numbers(first):
            found[label] = seem_categories(column.nunique(), column.count())
    return found


def _first_part(frame: Any) -> pd.DataFrame:
    return frame if isinstance(frame, pd.DataFrame) else frame.partitions[0].compute()


def _mostly_numbers(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    cells = _cells(column, Spelling())
    meant = cells.is_number | matches(cells.texts, LOOKALIKE)
    return bool(2 * meant[cells.rows].sum() > (~cells.missing).sum())


def _is_number(dtype: Any) -> bool:
    types = pd.api.types
    real = types.is_numeric_dtype(dtype) and not types.is_complex_dtype(dtype)
    return bool(real or types.is_bool_dtype(dtype))


def _numbers(column: pd.Series, spelling: Spelling) -> np.ndarray:
    """Return a column as floats, of shape (rows,), with NaN where it is missing. Refuse words."""
    if column.dtype == object:
        column = column.convert_dtypes()
    if _is_number(column.dtype):
        values = column.to_numpy(np.float64, na_value=np.nan)
        single = getattr(column.dtype, "numpy_dtype", column.dtype) == np.float32
        codes = np.array(spelling.codes, np.float32 if single else np.float64)
        return np.where(np.isin(values, codes), np.nan, values)
    cells = _cells(column, spelling)
    if cells.is_word.any():
        word = cells.texts.filter(cells.is_word)[0].as_py()
        raise InputError(
            f"The column {column.name!r} must hold numbers, but has {shown(word)}. If that marks a "
            "missing value, replace it by NaN. A column of categories belongs in categorical."
        )
    return as_floats(cells.texts)[cells.rows]


def _cells(column: pd.Series, spelling: Spelling) -> Cells:
    """Class a column's values as the cells of a file would be, each distinct one once."""
    places, distinct = pd.factorize(column)
    texts = [*map(_text, distinct), ""]  # a gap has the place -1
    cells = Cells.of(pa.array(texts, pa.string()), spelling)
    return replace(cells, rows=cells.rows[places])


def _text(value: Any) -> str:
    """Write a value as a file would have it. pandas makes floats of whole numbers beside a gap."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if pd.isna(value) is True else str(value)


def _texts(cells: Cells, kept: np.ndarray) -> list[str]:
    """Return the distinct texts of the rows that `kept`, of shape (rows,), selects."""
    return list(set(cells.texts.take(np.unique(cells.rows[kept])).drop_null().to_pylist()))


def _groups(cells: Cells, example: Label) -> np.ndarray:
    """Return each row's label, typed as `example` is where it can be, and None in a gap."""

    def typed(text: str | None) -> Label | None:
        return text if text is None or (label := label_like(example, text)) is None else label

    return np.array(list(map(typed, cells.texts.to_pylist())), object)[cells.rows]
