"""Reading new rows as a fitted model's own were read, and checking that they match it."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.fit.mixing.draws import for_batch
from fairaa_dask.fit.mixtures import Mixtures
from fairaa_dask.fit.options import DROPPING
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.validation import warn_of_absent_chunks
from fairaa_dask.inputs.adapters import Coding, as_data, holds
from fairaa_dask.inputs.attributes import (
    Attribute,
    AttributeColumn,
    Label,
    is_unnamed,
    unseen_group,
)
from fairaa_dask.inputs.data import Data, Provenance
from fairaa_dask.inputs.encoder import (
    ArrayNames,
    EncodedAttribute,
    Encoder,
    Form,
    Missing,
    fold,
    unlogged,
)
from fairaa_dask.inputs.encoder.entries.spellings import feature_markers
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.wording import joined, shown
from fairaa_dask.inputs.frames import as_pandas, is_frame, label_of
from fairaa_dask.inputs.frames.row import OneRow
from fairaa_dask.inputs.labels import Labels, check_same_labels, column_labels
from fairaa_dask.mixers import mixer_of
from fairaa_dask.numerics.kernels import KernelMap
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes.attributes import count_groups
from fairaa_dask.passes.reader import Reader, RowFilter, Unseen
from fairaa_dask.progress import Progress

_SAME_FEATURES = "The feature names should match those that were passed during fit"


def with_fitted_na(result: FitResult, data: Data) -> Data:
    """Return `data` with the codes in the model's `na` as gaps, if they have its features."""
    na: Sequence[Any] = result.spec.encoder.na
    d = result.archetypes.shape[1]
    if data.provenance.table or data.X.shape[1] != d:
        return data
    if encoder := result.provenance.encoder:
        na = feature_markers(encoder)
    if not na:
        return data
    return replace(data, na=data.na.adding(na, None if encoder else result.feature_names, d))


def new_data(
    result: FitResult, X: Any, sensitive_features: Any = None, sample_weight: Any = None
) -> Data:
    """Wrap a caller's X, of shape (n, d), as `Data` that is read the way the fit's was.

    Attributes that the fit found by name are looked for in X, unless they are given. Of a frame,
    only the columns that the fit used are read. A dict or a Series is one row.
    """
    if row := OneRow.of(X):
        return _one_row(result, row, sensitive_features, sample_weight)
    names, ignore, coding = (
        list(result.provenance.sensitive),
        result.not_features,
        Coding(ids=_ids(result)),
    )
    if is_frame(frame := as_pandas(X)):
        if encoder := _encoder_for_frame(result, frame.columns):
            options = TableOptions(unseen=cast(Any, result.reading.unseen))
            coding = replace(coding, options=options, encoder=encoder)
            names = [label_of(frame.columns, name) or name for name in names]
        else:
            ignore = _unused(result, frame.columns)
    if sensitive_features is None and names and holds(X, names):
        sensitive_features = names
    data = as_data(
        X,
        sensitive_features,
        sample_weight,
        like=result.grid,
        ignore=ignore,
        coding=coding,
        work_dir=result.reading.work_dir,
        use_rep=result.spec.encoder.use_rep,
        n_components=result.spec.encoder.n_components,
    )
    if result.grid is None or result.feature_names:
        beside = [*result.not_features, *data.provenance.columns_beside, *coding.ids]
        beside += data.provenance.unused(frame)
        _check_labels(result, data.feature_names or column_labels(X, beside))
    return data


def _one_row(result: FitResult, row: OneRow, sensitive_features: Any, sample_weight: Any) -> Data:
    """Wrap one row. An entry with the name of the index that identified the fit's rows is that."""
    source, draws = result.provenance, mixer_of(result.model).draws
    needed, ids, index = result.needed_attributes, _ids(result), draws.index if draws else ()
    by_name = all(each.name in source.sensitive for each in needed) and not source.times
    nothing_else = sensitive_features is None and sample_weight is None
    if source.encoder and result.feature_names and by_name and nothing_else and not index:
        takes_gaps = result.reading.missing == "ignore"
        if data := row.as_plain_data(source.encoder, needed, ids, takes_gaps=takes_gaps):
            return replace(data, provenance=Provenance(table=source.table))
    return new_data(result, row.frame(index), row.attributes(sensitive_features), sample_weight)


def weights_in(result: FitResult, X: Any, sample_weight: Any) -> Any:
    """Return the weights for a figure on X: those given, or else the column that the fit used."""
    if sample_weight is not None or not (name := result.provenance.weights):
        return sample_weight
    name = (label_of(frame.columns, name) if is_frame(frame := as_pandas(X)) else None) or name
    return name if holds(X, [name]) else None


def warn_of_absent_weights(result: FitResult, data: Data) -> None:
    """Warn if the fit had weights, and the rows that a figure is given for have none."""
    if result.weighted and data.weights is None:
        warnings.warn(
            "The fit had weights, and these rows have none, so they count equally. To weigh them, "
            "give `sample_weight`.",
            DataWarning,
            stacklevel=2,
        )


def features_among(result: FitResult, columns: list[Any]) -> list[Any]:
    """Return the names of the columns that a model would take from a frame with these columns."""
    present, used = {fold(str(x)) for x in columns}, list(result.input_columns or ())
    by_name = result.provenance.encoder and present >= set(map(fold, used))
    if used and (
        by_name or (result.provenance.one_hot and set(result.feature_names or ()) <= set(columns))
    ):
        return used
    unused = set(_unused(result, columns))
    return [label for label in columns if label not in unused]


def _ids(result: FitResult) -> list[Any]:
    """List the names of the ID that the fit was given, by `id` or when its table was read."""
    encoder = result.provenance.encoder
    converted = encoder.id if encoder and encoder.id_is_declared else None
    return list(result.spec.encoder.id or filter(None, [converted]))


def _unused(result: FitResult, columns: Collection[Any]) -> list[Any]:
    """List the columns that are not features: all the others, if every feature is there."""
    features = set(result.feature_names or ())
    if features and features <= set(columns):
        return [label for label in columns if label not in features]
    return result.not_features


def _encoder_for_frame(result: FitResult, columns: Collection[Any]) -> Encoder | None:
    """Return the fit's encoder, unless it had none or the frame is one-hot already."""
    if not (encoder := result.provenance.encoder):
        return None
    if encoder.categorical and set(encoder.features) <= set(columns):
        return None
    numbered = not any(isinstance(label, str) for label in columns)
    absent = set(encoder.columns) - set(map(str, columns))
    if (numbered and absent == set(encoder.columns)) or (absent and not result.feature_names):
        return None  # its columns count by position
    return replace(encoder, missing=cast(Missing, result.reading.missing))


def mixtures_of(result: FitResult, data: Data, progress: Progress | None = None) -> Mixtures:
    """Check that `data` match a fitted model, and return their lazy S, of shape (n, K)."""
    owner, known = result.spec.estimator, result.needed_attributes
    missing = result.reading.missing
    missing = "mean" if data.provenance.has_gaps and missing != "ignore" else missing
    _check_features(result, data, owner)
    data = replace(data, attributes=_matched(known, data.attributes, owner))
    _check_times(result, known, data.attributes)
    data, model = replace(with_fitted_na(result, data), log=result.log), result.usable_model
    unseen = data.provenance.one_hot if (data.provenance.conversion or {}).get("unseen") else []
    if unseen and missing != "mean":
        model = replace(model, feature_map=model.feature_map.ignoring_gaps())
    warn_of_absent_chunks(data)
    counts = count_groups(data, known, drop=missing in DROPPING)
    weightless = _weightless_groups(known, result.group_shares)
    unseen_groups: Unseen = {}
    if result.reading.unseen == "missing":
        known, unseen_groups = _with_unseen_groups(known, counts, weightless)
    else:
        _refuse_unseen_groups(known, counts)
    masked = np.isnan(result.archetypes[0])
    row_filter = _NewRowsFilter(
        missing in DROPPING,
        masked if masked.any() else None,
        missing,
        data.column_labels,
        keep_gaps=missing == "ignore",
        weightless=[each for each in weightless if each[0] not in unseen_groups],
        unseen=unseen,
    )
    reader = Reader(data, known, progress or Progress(), row_filter, unseen=unseen_groups)
    return Mixtures(for_batch(model, data), reader, result.reading)


def encoder_for(result: FitResult, columns: Sequence[str]) -> Encoder:
    """Return the encoder by which to read a table for this model.

    A model that was not fitted on files gets one made from its frame's encoder, from its feature
    names, or from `columns` if it has neither.
    """
    stored = result.provenance.encoder
    if stored and result.provenance.conversion:
        return stored
    d, feature_map = result.archetypes.shape[1], result.model.feature_map
    if len(names := result.feature_names or tuple(columns)) != d:
        raise InputError(
            f"The model's {d:,} features have no names, so they cannot be found in a table. "
            "List the columns that hold them, in order, with `columns`."
        )
    centre = (feature_map.inputs if isinstance(feature_map, KernelMap) else feature_map).centre
    if not (stored and result.feature_names):
        form = Form(None, None, None, None, (), ())
        stored = Encoder(form, names, (), "float64", "error", (), (), None, None, infers=True)
    arrays, ids = ArrayNames(), _ids(result)
    return replace(
        stored,
        dtype="float64",
        missing=cast(Missing, result.reading.missing),
        fill=tuple(np.nan_to_num(unlogged(centre, result.log)).tolist()),
        sensitive=tuple(
            EncodedAttribute(
                arrays.take(each.name),
                each.name,
                "groups" if each.groups else "continuous",
                each.groups or (),
            )
            for each in result.attributes
        ),
        id=str(ids[0]) if len(ids) == 1 else stored.id,
        id_is_declared=bool(ids),
        weights=result.provenance.weights,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _NewRowsFilter(RowFilter):
    """A row filter that also refuses rows of groups that had no weight in the fit."""

    weightless: list[tuple[int, Attribute, np.ndarray]]
    unseen: list[slice]
    """The one-hot columns in which zeros throughout mark a new category, which becomes a gap."""

    def __call__(self, rows: Rows) -> Rows:
        rows = super().__call__(rows)
        if self.unseen:
            rows = replace(rows, X=rows.dense().X.copy())
            for block in self.unseen:
                rows.X[~rows.X[:, block].any(axis=1), block] = np.nan
        for u, attribute, codes in self.weightless:
            for code in rows.z[np.isin(rows.z[:, u], codes) & (rows.w > 0), u][:1]:
                raise InputError(
                    f"The attribute {attribute.name!r} has the group "
                    f"{shown((attribute.groups or ())[int(code)])}, which the fit did not see: "
                    "all its rows were dropped or had no weight."
                )
        return rows


def _weightless_groups(
    known: tuple[Attribute, ...], shares: np.ndarray
) -> list[tuple[int, Attribute, np.ndarray]]:
    """List each attribute that has groups without weight, with its index and those groups' codes.

    `shares` has one entry for each group, attribute after attribute.
    """
    by_attribute = np.split(shares, np.cumsum([attribute.levels for attribute in known]))
    return [
        (u, attribute, np.flatnonzero(by_attribute[u] == 0))
        for u, attribute in enumerate(known)
        if not by_attribute[u].all()
    ]


def _refuse_unseen_groups(known: Sequence[Attribute], counts: Sequence[Collection[Label]]) -> None:
    for attribute, labels in zip(known, counts, strict=True):
        if new := [label for label in labels if label not in (attribute.groups or ())]:
            raise unseen_group(attribute, new[0])


def _with_unseen_groups(
    known: Sequence[Attribute],
    counts: Sequence[Mapping[Label, int]],
    weightless: list[tuple[int, Attribute, np.ndarray]],
) -> tuple[tuple[Attribute, ...], Unseen]:
    """Give codes to the groups that only new rows have, and warn that those rows get no mixture.

    Return the attributes with these groups last, and the codes of all that the fit did not see.
    """
    attributes, unseen, found = list(known), {}, []
    unfitted = {u: codes.tolist() for u, _, codes in weightless}
    for u, (attribute, rows) in enumerate(zip(known, counts, strict=True)):
        own = attribute.groups or ()
        groups = (*own, *(label for label in rows if label not in own))
        codes = [*unfitted.get(u, ()), *range(len(own), len(groups))]
        if codes := [code for code in codes if groups[code] in rows]:
            attributes[u], unseen[u] = replace(attribute, groups=groups), codes
            found.append(f"{sum(rows[groups[code]] for code in codes):,} in {attribute.name!r}")
    if found:
        message = f"Rows of groups that the fit did not see get no mixture: {', '.join(found)}."
        warnings.warn(message, DataWarning, stacklevel=2)
    return tuple(attributes), unseen


def _check_labels(result: FitResult, given: Labels | None) -> None:
    """Refuse columns whose labels differ from the fit's, and warn if only one side has labels."""
    expected = result.feature_names or result.provenance.column_labels
    check_same_labels(expected, given, _SAME_FEATURES)
    if bool(expected) != bool(given):
        warnings.warn(
            f"X has {'' if given else 'no '}feature names, but the model was fitted "
            f"{'with' if expected else 'without'} them, so the columns are taken by position.",
            DataWarning,
            stacklevel=2,
        )


def _check_times(
    result: FitResult, known: tuple[Attribute, ...], given: tuple[AttributeColumn, ...]
) -> None:
    """Refuse an attribute that held times in the fit and holds numbers now, or the reverse.

    A time counts in days since 1970, but a number that stands for one may count in anything.
    """
    for attribute, column in zip(known, given, strict=True):
        times = attribute.name in result.provenance.times
        if attribute.groups is None and times != column.holds_times:
            was, now = ("times", "numbers") if times else ("numbers", "times")
            raise InputError(
                f"The attribute {attribute.name!r} held {was} in the fit, but holds {now} here. "
                "Give it in the same form; xarray leaves times as numbers with decode_times=False."
            )


def _check_features(result: FitResult, data: Data, owner: str) -> None:
    """Refuse data whose features differ from the fit's in name or number."""
    check_same_labels(result.feature_names, data.feature_names, _SAME_FEATURES)
    if data.X.shape[1] != (d := result.archetypes.shape[1]):
        raise InputError(
            f"X has {data.X.shape[1]} features, but {owner} is expecting {d} features as input."
        )


def _matched(
    known: tuple[Attribute, ...], given: tuple[AttributeColumn, ...], owner: str
) -> tuple[AttributeColumn, ...]:
    """Put the columns in the model's order: by name if the names agree, else by position."""
    names = [attribute.name for attribute in known]
    by_name = {column.name: column for column in given}
    if len(set(names)) == len(names) and set(names) <= set(by_name):
        return tuple(by_name[name] for name in names)
    if not given:
        raise InputError(
            f"This {owner} needs each row's {joined(names)}: pass "
            "`sensitive_features`. Only a model fitted with `blind=True` does without."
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
