"""Deciding what a row's random numbers come from: its identity, its values or its position."""

import hashlib
import secrets
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fairaa_dask.errors import DataWarning
from fairaa_dask.inputs.arrays import LoadedPiece, RowArray, SlicedArray
from fairaa_dask.inputs.data import Data, numbers
from fairaa_dask.inputs.encoder import DECLARED_ID, ROW_NUMBERS
from fairaa_dask.inputs.labels import is_unnamed_index
from fairaa_dask.inputs.row_keys import RowKeys, VerbatimRowKeys
from fairaa_dask.mixers.ties import values_identify
from fairaa_dask.numerics.mixing.draws import NO_KEY, RowDraws
from fairaa_dask.numerics.model import Model
from fairaa_dask.numerics.rows import Rows, value_hashes

_FIRST_ROWS = 256
"""The rows whose digest tells one batch from another."""
_SMALL_BATCH = 50
"""Batches of fewer tied rows come again so often that their noise would repeat."""
_COUNTER_STEP = 20
"""Distinct whole numbers below so many times the rows only count them, in any order."""
_PLACEHOLDER_SHARE, _PLACEHOLDER_TIMES = 0.02, 20
"""An ID is nobody's if it has over this share of the rows, and so many times a typical ID's."""
_FRESH = (
    "These few rows have no IDs, so they get fresh random numbers, and the same rows may get other "
    "mixtures next time. Name a column of IDs with `id` to make them repeatable."
)


def with_candidate_keys(data: Data) -> Data:
    """The training data, whose reads give keys from the ID or from an index that may be one."""
    if isinstance(data.row_keys, VerbatimRowKeys):
        return data
    if declared := _declared(data):
        return _keyed(data, declared)
    named = _named(data)
    return _keyed(data, [] if all(_is_time(data, name) for name in named) else named)


def training_draws(data: Data, sample: Rows, seed: int) -> tuple[RowDraws, Rows]:
    """Decide on the `sample` of `data`, which were read `with_candidate_keys`.

    Also return the sample, without its keys if they turned out not to identify rows.
    """
    if isinstance(data.row_keys, VerbatimRowKeys):
        return RowDraws(seed, verbatim_keys=True), sample
    index: tuple[str, ...] = ()
    if data.row_keys and not _declared(data):
        if _identifies(sample, data.X.shape[0]):
            index = tuple(data.row_keys.attrs)
        else:
            sample = replace(sample, keys=None)
    secret = _digest([np.array([seed]), value_hashes(sample.X)])
    draws = RowDraws(secret, index, values_identify(sample), placeholders=_placeholders(sample))
    if not draws.by_values:  # with keys too, since an ID may be empty
        draws = replace(draws, batch=_first_rows_digest(data))
    return draws, sample


def with_keys(data: Data, draws: RowDraws | None) -> Data:
    """The data, whose reads give the keys that these draws use."""
    if draws is None:
        return data
    if draws.verbatim_keys:
        named = [name for name in data.identities if name not in ROW_NUMBERS]
        return _keyed(data, named or {"sample"} & set(data.identities), VerbatimRowKeys)
    has_index = set(draws.index) <= set(_named(data))
    return _keyed(data, _declared(data) or draws.index * has_index)


def for_batch(model: Model, data: Data) -> Model:
    """The model for a batch of new rows. If any may go by position, it reads the first rows."""
    if not (model.mixer and (draws := model.mixer.draws)):
        return model
    if draws.by_values:
        return model
    at_risk = data.X.shape[0] < _SMALL_BATCH and not _all_have_ids(data, draws)
    if draws.verbatim_keys:
        if at_risk:
            warnings.warn(
                "These few rows have no IDs, so this model breaks their ties by position, "
                "which can reveal their groups. Give each row an ID, or fit the model again.",
                DataWarning,
                stacklevel=2,
            )
        return model
    if not (data.streams or at_risk) and with_keys(data, draws).row_keys:
        return model  # only rows with an empty ID go by position, which is not worth a whole read
    batch = _first_rows_digest(data)
    if at_risk and batch != draws.batch:
        warnings.warn(_FRESH, DataWarning, stacklevel=2)
        batch = secrets.randbits(62)
    return replace(model, mixer=model.mixer.drawing(replace(draws, batch=batch)))


def _declared(data: Data) -> list[str]:
    """The identities that the user, or the file's format, declared to be IDs."""
    attrs = data.identity_attrs
    return [name for name in data.identities if DECLARED_ID.items() <= attrs.get(name, {}).items()]


def _named(data: Data) -> list[str]:
    """The identities that the user named, unlike an unnamed index, which is stored as "id"."""
    return [
        name
        for name in data.identities
        if name not in ROW_NUMBERS and not is_unnamed_index(data.identity_attrs.get(name, {}))
    ]


def _is_time(data: Data, name: str) -> bool:
    """Whether an identity holds times or durations: as numbers with units, or as text."""
    if "units" in data.identity_attrs.get(name, {}):
        return True
    if (array := data.identities[name]).dtype.kind in "biuf":
        return False
    times = pd.to_datetime(_first_rows(array), format="mixed", errors="coerce", utc=True)
    return bool(times.notna().all())


def _all_have_ids(data: Data, draws: RowDraws) -> bool:
    """Whether each row of a small batch has a real ID."""
    if (row_keys := with_keys(data, draws).row_keys) is None:
        return False
    keys = row_keys({name: _first_rows(data.identities[name]) for name in row_keys.attrs})
    return keys is not None and bool(draws.identifies(keys).all())


def _placeholders(sample: Rows) -> tuple[int, ...]:
    """The keys that too many rows share to be one person's. Those rows would share their noise."""
    if sample.keys is None or not len(named := np.flatnonzero(sample.keys != NO_KEY)):
        return ()
    keys, first, counts = np.unique(sample.keys[named], return_index=True, return_counts=True)
    typical = np.median(counts) if len(keys) > 1 else 1
    common = counts > max(_PLACEHOLDER_SHARE * len(sample), _PLACEHOLDER_TIMES * typical)
    if common.any():
        warnings.warn(
            f"The ID of row {sample.ids[named[first[counts.argmax()]]]} is that of "
            f"{counts.max() / len(sample):.0%} of the rows, too many for one person. Rows with so "
            "common an ID get their random numbers as if they had none.",
            DataWarning,
            stacklevel=2,
        )
    return tuple(keys[common].tolist())


def _keyed(data: Data, names: Iterable[str], kind: type[RowKeys] = RowKeys) -> Data:
    attrs = {name: data.identity_attrs.get(name, {}) for name in names}
    return replace(data, row_keys=kind(attrs) if attrs else None)


def _identifies(sample: Rows, n_rows: int) -> bool:
    """Whether the sample's keys are unique, and do not merely count the data's `n_rows`."""
    keys = sample.keys
    assert keys is not None
    counts = keys.min() >= 0 and keys.max() <= _COUNTER_STEP * n_rows
    return len(np.unique(keys)) == len(keys) and not counts


def _first_rows(array: RowArray, *, streams: bool = True) -> np.ndarray:
    count = min(_FIRST_ROWS, array.shape[0])
    if isinstance(array, SlicedArray) and streams:
        return array.piece(0, count).whole()
    return LoadedPiece(array.to_dask()[:count].compute()).whole()


def _first_rows_digest(data: Data) -> int:
    """A digest of the first rows' values, whatever their chunks and their precision."""
    first = _first_rows(data.X, streams=data.streams)
    return _digest([value_hashes(numbers(first, data.dtype, "X"))])


def _digest(arrays: Sequence[np.ndarray]) -> int:
    """A 62-bit number that cannot be found without all of these integer arrays."""
    digest = hashlib.blake2b(b"".join(each.astype("<i8").tobytes() for each in arrays))
    return int.from_bytes(digest.digest()[:8], "little") >> 2
