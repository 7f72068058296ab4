"""What a file says of its columns, besides their names and values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Measure = Literal["nominal", "ordinal", "scale"]
Origin = Literal["index", "row counter", "survey tool", "respondent ID"]

_REASONS = {
    "index": "the index of the frame that was saved",
    "row counter": "the row numbers of the frame that was saved",
    "survey tool": "added by the survey tool, and no answer",
    "respondent ID": "the survey tool's ID for a response",
}


@dataclass(frozen=True)
class ColumnMetadata:
    """What a file says of one column. A plain CSV file says nothing."""

    description: str = ""
    """The text of a survey's question, or the label of a variable."""
    value_labels: Mapping[float | str, str] = field(default_factory=dict)
    """The label of each code that has one and is not declared missing."""
    measure: Measure | None = None
    origin: Origin | None = None
    """What the column is, if the program that wrote the file added it to the data."""

    @property
    def reason(self) -> str | None:
        """Why the column is no feature unless it is asked for, or None if it may be one."""
        return _REASONS[self.origin] if self.origin else None
