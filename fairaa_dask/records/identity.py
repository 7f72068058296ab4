"""Which model a result, an export or a page comes from, when it was fitted, and on what."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from fairaa_dask.storage.codec import Record

IDENTITY = "identity"
"""The attribute of a result, or of a store of mixtures, that holds it."""

_DIGITS = 12


@dataclass(frozen=True)
class Identity:
    """A model's identifier, with the date of its fit and the name of its data if they are known."""

    model_id: str
    date: str | None = None
    """In the form 2025-01-31."""
    data: str | None = None

    def line(self) -> str:
        """Write it for a person, as in "Model 3f9a0c51d2e7, fitted on 2025-01-31 to adult.csv"."""
        known = [f"{word} {x}" for word, x in (("on", self.date), ("to", self.data)) if x]
        return f"Model {self.model_id}" + f", fitted {' '.join(known)}" * bool(known)


def model_id(record: Record) -> str:
    """Return a short digest of the numeric arrays in a model's record.

    The secret behind the rows' random numbers is an attribute, so it is no part of the digest.
    """
    digest = hashlib.sha256()
    for name in sorted(record.variables):
        if record[name].dtype.kind in "biuf":
            digest.update(np.ascontiguousarray(record[name], "<f8").data)
    return digest.hexdigest()[:_DIGITS]


def data_name(places: Sequence[str]) -> str | None:
    """Name the data by the last part of their first path or URL, so that no folder is shown."""
    if not places:
        return None
    return PurePath(places[0]).name + f" and {len(places) - 1:,} more" * (len(places) > 1)


def read_identity(record: Record) -> Identity:
    """Return the identity that a store holds, or else the one that its model implies."""
    if stored := record.attrs.get(IDENTITY):
        return Identity(**stored)
    if "model" not in record.attrs:
        return Identity("unknown")
    files = record.attrs["notes"].get("conversion", {}).get("files", ())
    return Identity(model_id(record), data=data_name(files))
