"""The summary of a conversion: what was read, and what became of each column."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fairaa_dask.inputs.encoder import Encoder
from fairaa_dask.inputs.encoder.wording import counted, listed
from fairaa_dask.storage.codec import to_json


@dataclass(frozen=True)
class Conversion:
    """The summary of a conversion, which is printed and kept in the data store."""

    files: tuple[str, ...]
    rows_read: int
    rows_kept: int
    rows_dropped: int
    values_filled: int
    gaps_kept: bool
    """Whether the store has NaN for the filled values, in X or beside it."""
    missing: dict[str, int]
    """The count of missing values in each used column that has any."""
    unseen: dict[str, int]
    """The count of categories that the encoder lacks, in each column that has any."""
    features: tuple[str, ...]
    sensitive: tuple[str, ...]
    """The names of the attributes' arrays."""
    left_out: dict[str, str]
    """Each column that is not a feature, and why."""
    columns: tuple[str, ...]
    """All the columns, in the files' order, which the features do not keep."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    encoder: Encoder

    def lines(self, *, new_rows: bool = False) -> list[str]:
        """Write the summary for a person, without the warnings.

        For `new_rows` it leaves out what became of each column, which their model has settled.
        """
        read = f"Read {counted(self.rows_read, 'row')} from {counted(len(self.files), 'file')}."
        if new_rows:
            return [read, *self._gaps(), *self.notes]
        return [read, *self._roles(), *self._gaps(), *left_out_lines(self.left_out), *self.notes]

    def _roles(self) -> list[str]:
        lines = [f"{counted(len(self.features), 'feature')}: {listed(self.features)}."]
        for attribute in self.encoder.sensitive:
            if attribute.array in self.sensitive:
                groups = f"{counted(len(attribute.labels), 'group')}: {listed(attribute.labels)}"
                name = repr(attribute.column) if attribute.column else "the file"
                lines.append(f"Sensitive: {name}, {groups if attribute.labels else 'continuous'}.")
        return lines

    def _gaps(self) -> list[str]:
        lines = []
        if self.missing:
            counts = listed(self.missing, write=lambda name: f"{name!r} {self.missing[name]:,}")
            lines.append(f"Missing values: {counts}.")
        if self.rows_dropped and self.encoder.missing == "ignore":
            unusable = counted(self.rows_dropped, "row")
            lines.append(
                f"No mixture for {unusable} without an attribute, a weight or any feature."
            )
        elif self.rows_dropped:
            dropped = counted(self.rows_dropped, "row")
            lines.append(f"Dropped {dropped} with missing values, and kept {self.rows_kept:,}.")
        if self.values_filled:
            lines.append(f"Filled {counted(self.values_filled, 'value')} with the column's mean.")
        return lines

    def to_json(self) -> dict[str, Any]:
        """Return everything but the encoder, which has a JSON form of its own."""
        return {key: value for key, value in to_json(self).items() if key != "encoder"}


def left_out_lines(left_out: Mapping[str, str]) -> list[str]:
    """Write a line for each reason to leave columns out, from the reason for each column."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        by_reason.setdefault(reason, []).append(name)
    return [f"Left out {listed(names, 12)}: {why}." for why, names in by_reason.items()]


def unseen_warning(counts: Mapping[str, int]) -> str:
    """Write the warning about categories that a fit did not see, from their count by column."""
    columns = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
    return f"Categories that the fit did not see count as missing values: {columns}."
