"""What a column is taken for when the user does not say: an ID, categories, a constant.

Each rule errs towards leaving a column as it is, since a wrong guess is worse than none.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from fairaa_dask.inputs.encoder import ROUNDING, words_in
from fairaa_dask.inputs.encoder.statistics import NumberStatistics
from fairaa_dask.inputs.encoder.table import Table

MAX_GUESSED_CATEGORIES = 100
"""Text with more labels is taken for categories only if it is named, as each becomes a column."""

_FEW_LABELS = 10
"""So few labels may be categories even if most of them occur only once."""
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?[./-]\w{1,3}[./-]\d{2,4}( .*)?")
_OWNERS = (
    "subject|subj|respondent|response|participant|patient|person|customer|cust|client|user|member|"
    "employee|student|household|account|order|invoice|transaction|case|record|row|serial|sample"
)
_ID_NAME = re.compile(rf"(.* )?(id|uid|uuid|guid)|id .+|({_OWNERS}) ?id|seqn|[ph]id")
"""Such a name says that a column identifies something, even if its values repeat."""
_NUMBER_NAME = re.compile(rf"({_OWNERS}) ?(no|nr|num|number|key|code|#)?|no|nr|#|key")
"""Such a name says so if the values are distinct."""
_COUNTER_NAME = re.compile(r"index|idx|row( ?(no|nr|num|number))?|unnamed \d+|level \d")
_WEIGHT_NAME = re.compile(
    r"wt(int|mec|saf|dr)\w*|(sampl(e|ing)|survey|design|final|person|household|case|post ?strat\w*"
    r"|p|pw|fnl|per|hh|dw?) ?(weight|wght|wgt|wt)s?( ?\d+)?|wgt|wght"
)
_WHOLE = re.compile(r"([+-]?\d{1,40})(\.0*)?")
_JUDGED_IDS = 200
"""The first values, which show whether a column is an ID. Every format has as many at hand."""
COUNTING_ROWS, _SKIPPING_ROWS = 10, 30
"""The fewest rows that make a sequence if it has no holes, and if it has. A sorted count of that
many rows would repeat a value."""

IdKind = Literal["named", "sequence", "repeated"]


def has_id_name(name: str) -> bool:
    """Tell whether a column's name would make it an ID, if its values are distinct."""
    words = " ".join(words_in(name))
    return bool(_ID_NAME.fullmatch(words) or _NUMBER_NAME.fullmatch(words))


def id_kind(table: Table, name: str) -> IdKind | None:
    """Tell whether a column is an ID by its name, a sequence, or an ID whose values repeat."""
    words = " ".join(words_in(name))
    is_named = bool(_ID_NAME.fullmatch(words)) or table.about(name).origin == "respondent ID"
    is_counter = bool(_COUNTER_NAME.fullmatch(words))
    has_name = is_named or is_counter or has_id_name(name)
    if not (has_name or _rises(table.top(name, COUNTING_ROWS))):
        return None
    first = table.first_values(name)[:_JUDGED_IDS]
    entries = table.entries(name, first)
    texts = entries.values().drop_null().to_pylist()
    numbers = [int(whole[1]) for whole in map(_WHOLE.fullmatch, texts) if whole]
    is_text = not entries.is_number.any()
    if len(texts) < 3 or (len(numbers) < len(texts) and not is_text):
        return None
    if len(set(texts)) < len(first):
        return "repeated" if is_named and not is_text else None
    if has_name:
        return "sequence" if is_counter else "named"
    steps = np.array([min(after - before, 2) for before, after in pairwise(numbers)], float)
    if is_text or len(texts) < COUNTING_ROWS or steps.min() < 1:
        return None
    ones = (steps == 1).mean()
    return "sequence" if ones == 1 or (ones >= 0.5 and len(texts) >= _SKIPPING_ROWS) else None


def _rises(entries: Sequence[Any]) -> bool:
    """Tell whether entries are rising whole numbers, which quickly rules most columns out."""
    numbers = [_WHOLE.fullmatch(str(entry).strip()) for entry in entries]
    return all(a and b and int(a[1]) < int(b[1]) for a, b in pairwise(numbers))


def holds_categories(tables: Sequence[Table], name: str) -> bool:
    """Tell by its first rows whether text has few labels, and is no ID, date or free text."""
    if any(table.type_of(name) not in ("VARCHAR", "ENUM") for table in tables):
        return False
    values = [x for table in tables for x in table.entries(name).values().drop_null().to_pylist()]
    labels = set(values)
    most = min(MAX_GUESSED_CATEGORIES, len(values) - 1, max(_FEW_LABELS, len(values) // 2))
    return 0 < len(labels) <= most and not all(map(_DATE.fullmatch, labels))


def seems_survey_weight(name: str) -> bool:
    """Tell whether a name is one that surveys give their weights, and not a body's weight."""
    return bool(_WEIGHT_NAME.fullmatch(" ".join(words_in(name))))


def rounded_constants(statistics: NumberStatistics) -> np.ndarray:
    """Tell for each column whether it is one number but for the rounding of single precision."""
    low, high = statistics.lowest.value, statistics.highest
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = (low < high) & (high - low <= ROUNDING * np.abs(high))
    return narrow & (statistics.fractions > 0) & ~statistics.many_valued
