"""A score with its interval, and the layout of scores and sentences for a terminal."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fairaa_dask.inputs.encoder.wording import listed

ACCURACY, BALANCED_ACCURACY, R_SQUARED = "accuracy", "balanced accuracy", "R²"

SOURCES = ("the data, X", "a plain fit", "this fit")
"""The headings of the three matrices that every table of scores sets side by side."""

_NAMED_GROUPS = 5
"""The printed audit names this many groups in a list, to keep it to a line or two."""
_LINE_WIDTH = 96
_KEPT_SPACE = "\0"


@dataclass(frozen=True)
class Score:
    """A held-out score with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


def wrapped(text: str, indent: str = "") -> list[str]:
    """Break a paragraph into lines that fit a terminal. Options and "K = 3" stay whole."""
    text = re.sub(r"`[^`]*`| = ", lambda whole: whole[0].replace(" ", _KEPT_SPACE), text)
    lines = textwrap.wrap(text, _LINE_WIDTH, break_on_hyphens=False, break_long_words=False)
    return [indent + line.replace(_KEPT_SPACE, " ") for line in lines]


def aligned(cells: Sequence[Sequence[str]]) -> list[str]:
    """Lay out the rows of a table as indented lines with aligned columns."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def score_table(headings: Sequence[str], rows: Mapping[str, Sequence[object]]) -> list[str]:
    """Lay out `rows`, each under its name, as lines with aligned columns."""
    return aligned([["", *headings], *([name, *map(str, row)] for name, row in rows.items())])


def some(items: Sequence[str]) -> str:
    """List the first few items, and count the rest."""
    return listed(items, _NAMED_GROUPS, str)
