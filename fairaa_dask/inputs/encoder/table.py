"""What the encoder needs of a table, be it a file or a frame: its columns, and batches of rows."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from fairaa_dask.inputs.encoder import fold
from fairaa_dask.inputs.encoder.entries import Entries, Spelling
from fairaa_dask.inputs.encoder.metadata import ColumnMetadata

HEAD_ROWS = 1_000
"""The first rows, by which a table is judged. More would mislead less often, and open slower."""
NUMERIC_TYPE = re.compile(r"(U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\))")


class Table(ABC):
    """The columns of a file or a frame. Its `str` is what messages call it."""

    spelling: Spelling
    is_frame: ClassVar[bool] = False
    """A frame's user cannot follow advice that names an option of the commands alone."""

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The names of the columns, in their order."""

    @abstractmethod
    def first_values(self, name: str) -> pa.Array:
        """Return a column's values in the first rows, as text."""

    @abstractmethod
    def type_of(self, name: str) -> str:
        """Return a column's type as SQL names it, which is VARCHAR in a text file."""

    @abstractmethod
    def where(self, row: int) -> str:
        """Describe a 0-based data row for a message."""

    def entries(self, name: str, texts: pa.Array | None = None) -> Entries:
        """Class some `texts` of a column, or else its first values, as gaps, numbers and words."""
        texts = self.first_values(name) if texts is None else texts
        return Entries.of(texts, self.spelling.in_column(name))

    def top(self, name: str, count: int) -> Sequence[Any]:
        """Return a few of a column's first values, as text or as they are stored."""
        return self.first_values(name)[:count].to_pylist()

    @property
    def separator(self) -> str | None:
        """What separates the fields, if the table is a text file."""
        return None

    def about(self, name: str) -> ColumnMetadata:
        """Return what the table says of a column, which may be nothing."""
        return ColumnMetadata()

    def is_unnamed(self, name: str) -> bool:
        """Tell whether a column has no name of its own, and is called by its place."""
        return False

    def elements(self, name: str) -> list[str]:
        """Return the columns that a name stands for: itself, or the elements of its lists."""
        return [name]

    def is_typed(self, name: str) -> bool:
        """Tell whether a column is stored as numbers, and not as their spelling."""
        return bool(NUMERIC_TYPE.fullmatch(self.type_of(name)))

    def may_hold_numbers(self, name: str) -> bool:
        """Tell whether a column's type allows numbers, as those of dates and lists do not."""
        return self.is_typed(name) or self.type_of(name) in ("VARCHAR", "BOOLEAN")

    def place(self, name: str) -> int:
        """Return the index in `names` of a column, however its name is spelled."""
        return self._places[name if name in self._places else fold(name)]

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._places

    @cached_property
    def _places(self) -> dict[str, int]:
        exact = {name: place for place, name in enumerate(self.names)}
        return {fold(name): place for name, place in exact.items()} | exact


@dataclass(frozen=True)
class Batch:
    """Consecutive data rows of one table."""

    start: int
    """The 0-based number of the first among the table's data rows."""
    numbers: np.ndarray
    """(rows, numeric columns), with NaN where an entry holds no plain number."""
    strays: dict[int, pa.Array]
    """For each numeric column with entries that are no plain numbers: their text, else null."""
    texts: Sequence[pa.Array]
