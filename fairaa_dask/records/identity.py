"""Which model a result, an export or a page comes from, when it was fitted, and on what."""

from dataclasses import dataclass

from fairaa_dask.storage.codec import Record

IDENTITY = "identity"
"""The attribute of a result, or of a store of mixtures, that holds it."""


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


def read_identity(record: Record) -> Identity:
    """Return the identity in the record of a result, or of a store of mixtures."""
    return Identity(**record.attrs[IDENTITY])
