"""Matching other rows to a fitted model."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.estimators.arguments import COLUMN_LABELS, TIMES
from fairaa_dask.estimators.fitted import Fitted
from fairaa_dask.estimators.mixtures import Mixtures
from fairaa_dask.estimators.names import Labels, check_same_labels, is_unnamed
from fairaa_dask.estimators.validation import warn_of_absent_chunks
from fairaa_dask.io.attributes import Attribute, AttributeColumn
from fairaa_dask.io.data import Data
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.census import check_against
from fairaa_dask.passes.reader import Reader
from fairaa_dask.passes.screen import Screen
from fairaa_dask.progress import Progress

_SAME_FEATURES = "The feature names should match those that were passed during fit"


def reader_for(
    fitted: Fitted, data: Data, owner: str, missing: str, progress: Progress, *, attributes: bool
) -> Reader:
    """A reader of `data` in the model's terms, with or without the model's attributes."""
    _check_features(fitted, data, owner)
    known = fitted.attributes if attributes else ()
    data = replace(data, attributes=_matched(known, data.attributes, owner))
    _check_times(fitted, known, data.attributes)
    warn_of_absent_chunks(data)
    check_against(data, known, drop=missing == "drop")
    masked = np.isnan(fitted.archetypes[0])
    screen = _NewRowsScreen(
        missing == "drop",
        masked if masked.any() else None,
        missing,
        data.column_labels,
        weightless=_weightless_groups(known, fitted.group_shares),
    )
    return Reader(data, known, progress, screen)


@dataclass(frozen=True, eq=False, kw_only=True)
class _NewRowsScreen(Screen):
    """A screen that also refuses a row that counts, if no row of its group counted in the fit."""

    weightless: list[tuple[int, Attribute, np.ndarray]]

    def __call__(self, rows: Rows) -> Rows:
        rows = super().__call__(rows)
        for u, attribute, codes in self.weightless:
            for code in rows.z[np.isin(rows.z[:, u], codes) & (rows.w > 0), u][:1]:
                raise InputError(
                    f"The attribute {attribute.name!r} has the group "
                    f"{(attribute.groups or ())[int(code)]!r}, which the fit did not see: all its "
                    "rows were dropped or had no weight."
                )
        return rows


def _weightless_groups(
    known: tuple[Attribute, ...], shares: np.ndarray
) -> list[tuple[int, Attribute, np.ndarray]]:
    """Each attribute that has groups without weight, with its place and those groups' codes."""
    by_attribute = np.split(shares, np.cumsum([attribute.levels for attribute in known]))
    return [
        (u, attribute, np.flatnonzero(by_attribute[u] == 0))
        for u, attribute in enumerate(known)
        if not by_attribute[u].all()
    ]


def check_labels(fitted: Fitted, given: Labels | None) -> None:
    """Refuse columns whose labels differ from the fit's, and warn if only one side has labels."""
    expected = fitted.feature_names or fitted.notes.get(COLUMN_LABELS)
    check_same_labels(expected, given, _SAME_FEATURES)
    if bool(expected) != bool(given):
        warnings.warn(
            f"X has {'' if given else 'no '}feature names, but the model was fitted "
            f"{'with' if expected else 'without'} them, so the columns are taken by position.",
            DataWarning,
            stacklevel=2,
        )


def _check_times(
    fitted: Fitted, known: tuple[Attribute, ...], given: tuple[AttributeColumn, ...]
) -> None:
    """A time counts in days since 1970, but a number that stands for one may count in anything."""
    for attribute, column in zip(known, given, strict=True):
        times = attribute.name in fitted.notes.get(TIMES, ())
        if attribute.groups is None and times != column.holds_times:
            was, now = ("times", "numbers") if times else ("numbers", "times")
            raise InputError(
                f"The attribute {attribute.name!r} held {was} in the fit, but holds {now} here. "
                "Give it in the same form; xarray leaves times as numbers with decode_times=False."
            )


def _check_features(fitted: Fitted, data: Data, owner: str) -> None:
    check_same_labels(fitted.feature_names, data.feature_names, _SAME_FEATURES)
    if data.X.shape[1] != (d := fitted.archetypes.shape[1]):
        raise InputError(
            f"X has {data.X.shape[1]} features, but {owner} is expecting {d} features as input."
        )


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
    for column, name in zip(given, names, strict=True):
        if column.name != name and not (is_unnamed(column.name) or is_unnamed(name)):
            warnings.warn(
                f"The attribute {column.name!r} is taken for the model's {name!r}. If it is the "
                "same attribute, give it that name.",
                DataWarning,
                stacklevel=2,
            )
    return given


def count_rows(mixtures: Mixtures) -> None:
    """Where rows are dropped, the shape of S is known only after a read."""
    if mixtures.reader.screen.drop:
        with mixtures.streaming() as staged:
            reader = replace(mixtures.reader, data=staged.data)
            reader.scan([], "survey", "counting the complete rows")
            mixtures.reader.marks = reader.marks
