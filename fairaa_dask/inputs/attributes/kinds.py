"""Decides whether a sensitive attribute is a set of groups or a continuous quantity.

Tables, frames and arrays share this rule. It goes by the values and the name, since a dtype says
little: one gap makes floats of codes, and ages come as integers.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fairaa_dask.errors import InputError, option
from fairaa_dask.inputs.attributes import Label
from fairaa_dask.inputs.encoder import fold, words_in
from fairaa_dask.limits import MAX_GROUPS

KINDS = ("auto", "groups", "continuous")
_BY_TYPE = "by type"
"""What "auto" means where nothing is inferred: floats of over two values are continuous."""

KindSetting = str | Mapping[str, str]
"""One kind for all attributes, or the kinds of some by their names."""

_FEW_VALUES = 20
"""Up to this many whole values are groups, whatever they stand for."""
_ALWAYS_GROUPS = 10
"""This many groups are allowed in any number of rows. More need two rows each, on average."""
_SMOOTH = 3.5
"""The standard errors by which neighbouring values' counts must agree, to rule out chance."""

_QUANTITY = re.compile(
    r"ages?|agep|\w*age(yrs?|years?|mn|months)|alter|edad|idade|leeftijd|years?|yrs?|yob|born|"
    r"months|weeks|days|hours|minutes|tenure|duration|experience|income|salary|wages?|earnings|"
    r"wealth|balance|amount|price|cost|height|stature|weight|mass|bmi|size|length|distance|score|"
    r"percent|percentile|pct|counts?|dose|temperature|pressure|cm|mm|kg|lbs?"
)
_CODE = re.compile(
    r"(donor|site|batch|patient|subject|participant|person|sample|plate|lane|run|library|lab|"
    r"clinic|hospital|ward|cent(er|re)|school|class|cohort|cluster|group|team|store|branch|"
    r"department|region|state|county|country|nation|nationality|province|district|city|station|"
    r"zip|postcode|race|ethnicity|religion|language|occupation|industry|category|type|label|band|"
    r"stratum|member)s?(id|no|nr)?|id|code|key|no|nr|num|number|fips|month|week|day|hour"
)


def kind_of(setting: KindSetting, name: str, *, infers: bool = True) -> str:
    """Return the kind that the user gave to an attribute, in any letter case, or "auto"."""
    if not isinstance(setting, str):
        folded = {fold(str(key)): kind for key, kind in setting.items()}
        setting = setting.get(name) or folded.get(fold(name), "auto")
    return _BY_TYPE if setting == "auto" and not infers else setting


def kinds_of(setting: KindSetting, names: Sequence[str], *, infers: bool = True) -> list[str]:
    """Return the kind that was given to each attribute, and refuse one for an unknown name."""
    named = () if isinstance(setting, str) else setting
    if unknown := [key for key in named if fold(str(key)) not in map(fold, names)]:
        raise InputError(
            f"`sensitive_kind` names {unknown[0]!r}, but the attributes are {list(names)}."
        )
    return [kind_of(setting, name, infers=infers) for name in names]


def most_groups(n: int) -> int:
    """Return the number of groups beyond which an attribute of n rows looks like an ID."""
    return min(MAX_GROUPS, max(_ALWAYS_GROUPS, n // 2))


def is_continuous(
    name: str, kind: str, counts: Mapping[Label, int] | None, *, floats: bool
) -> bool:
    """Decide whether an attribute is a quantity. Raise if "auto" leaves that in doubt.

    `counts` has the rows of each value, and is None for numbers that were too many to count.
    `floats` tells whether they were given as floats.
    """
    if kind in ("groups", "continuous"):
        return kind == "continuous"
    if counts is not None and (len(counts) <= 2 or any(isinstance(x, str | bool) for x in counts)):
        return False
    if kind == _BY_TYPE:
        return floats
    if counts is None:
        return floats or _named_as_quantity(name) is True
    if not all(float(value).is_integer() for value in counts):
        return True
    crowded = len(counts) > most_groups(sum(counts.values()))
    if len(counts) <= _FEW_VALUES and not crowded:
        return False
    if (named := _named_as_quantity(name)) is not None:
        return named
    if crowded:  # as groups they would be refused, with the option that makes them a quantity
        return floats
    values, rows = np.array(sorted(counts.items()), np.float64).T
    if _is_smooth(rows):
        return True
    if values[0] in (0, 1) and values[-1] < 2 * len(values):
        return False  # groups that are numbered in turn
    raise InputError(
        f"The attribute {name!r} has {len(values):,} whole values from {values[0]:.0f} to "
        f"{values[-1]:.0f}, which may be a quantity or the codes of groups. Say which: "
        + " or ".join(option("sensitive_kind", {name: x}) for x in ("continuous", "groups"))
        + "."
    )


def _named_as_quantity(name: str) -> bool | None:
    """Tell whether a name is that of a quantity or of a code, or return None if it is neither.

    The last known word decides, as in donor_age and age_group, but not one after a preposition.
    """
    words = words_in(re.sub(r"[\d#]", " ", name))
    if words[1:] and words[0] in ("n", "num", "number"):
        return True
    ends = (
        place for place, word in enumerate(words) if place and word in ("at", "in", "of", "per")
    )
    for word in reversed(words[: next(ends, None)]):
        if _QUANTITY.fullmatch(word) or _CODE.fullmatch(word):
            return not _CODE.fullmatch(word)
    return None


def _is_smooth(rows: np.ndarray) -> bool:
    """Tell whether neighbouring values have like counts, `rows`, as those of a quantity do.

    Counts that only fall prove nothing, since clusters are often numbered by their size.
    """
    if (np.diff(rows) <= 0).all():
        return False
    ranks = pd.Series(rows).rank().to_numpy() - (len(rows) + 1) / 2
    return bool(ranks[1:] @ ranks[:-1] / (ranks @ ranks) > _SMOOTH / np.sqrt(len(rows)))
