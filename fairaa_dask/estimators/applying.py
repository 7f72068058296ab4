"""Matching other rows to a fitted model."""

from dataclasses import replace

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.estimators.fitted import Fitted
from fairaa_dask.estimators.mixtures import Mixtures
from fairaa_dask.estimators.validation import warn_of_absent_chunks
from fairaa_dask.io.attributes import Attribute, AttributeColumn
from fairaa_dask.io.data import Data
from fairaa_dask.passes.census import check_against
from fairaa_dask.passes.reader import Reader
from fairaa_dask.passes.screen import Screen
from fairaa_dask.progress import Progress


def reader_for(
    fitted: Fitted, data: Data, owner: str, missing: str, progress: Progress, *, attributes: bool
) -> Reader:
    """A reader of `data` in the model's terms, with or without the model's attributes."""
    _check_features(fitted, data, owner)
    known = fitted.attributes if attributes else ()
    data = replace(data, attributes=_matched(known, data.attributes, owner))
    warn_of_absent_chunks(data)
    check_against(data, known, drop=missing == "drop")
    masked = np.isnan(fitted.archetypes[0])
    screen = Screen(
        missing == "drop", masked if masked.any() else None, missing, data.column_labels
    )
    return Reader(data, known, progress, screen)


def _check_features(fitted: Fitted, data: Data, owner: str) -> None:
    expected, given = fitted.feature_names, data.feature_names
    if expected and given and expected != given:
        absent, unknown = set(expected) - set(given), set(given) - set(expected)
        problems = [f"missing: {_some(absent)}"] * bool(absent) + [
            f"not seen: {_some(unknown)}"
        ] * bool(unknown)
        raise InputError(
            "The feature names should match those that were passed during fit; "
            + ("; ".join(problems) or "they are in another order")
            + "."
        )
    if data.X.shape[1] != (d := fitted.archetypes.shape[1]):
        raise InputError(
            f"X has {data.X.shape[1]} features, but {owner} is expecting {d} features as input."
        )


def _some(names: set[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:8])) + (", …" if len(names) > 8 else "")


def _matched(
    known: tuple[Attribute, ...], given: tuple[AttributeColumn, ...], owner: str
) -> tuple[AttributeColumn, ...]:
    """The given columns in the model's order: by name where the names agree, else by position."""
    names, by_name = (
        [attribute.name for attribute in known],
        {column.name: column for column in given},
    )
    if len(set(names)) == len(names) and set(names) <= set(by_name):
        return tuple(by_name[name] for name in names)
    if not given:
        raise InputError(
            f"This {owner} needs each row's {' and '.join(map(repr, names))}: pass "
            "sensitive_features (--sensitive). Only a model fitted with blind=True does without."
        )
    misplaced = any(
        column.name in names and column.name != name
        for column, name in zip(given, names, strict=False)
    )
    if len(given) != len(known) or misplaced:
        raise InputError(f"The model's attributes are {names}, but it was given {list(by_name)}.")
    return given


def count_rows(mixtures: Mixtures) -> None:
    """Where rows are dropped, the shape of S is known only after a read."""
    if mixtures.reader.screen.drop:
        with mixtures.streaming() as staged:
            reader = replace(mixtures.reader, data=staged.data)
            reader.scan([], "survey", "counting the complete rows")
            mixtures.reader.marks = reader.marks
