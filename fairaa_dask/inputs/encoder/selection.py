"""Naming several columns at once, by a pattern such as Q2_* or a range such as Q1:Q10."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder import fold
from fairaa_dask.inputs.encoder.wording import listed


def selected(wanted: Iterable[str], names: Sequence[str]) -> list[str]:
    """Replace each pattern and range with the `names` that it stands for, in their order.

    A column's own name is never a pattern. What matches nothing stays, for the caller to refuse.
    """
    wanted = list(wanted)
    if not any(map(may_be_pattern, wanted)):
        return wanted
    keys = list(map(fold, names))
    found: list[str] = []
    for each in wanted:
        places = [] if fold(each) in keys else _places(fold(each), keys)
        found += [names[place] for place in places] or [each]
    return list(dict.fromkeys(found))


def may_be_pattern(name: str) -> bool:
    """Tell whether a name has the form of a pattern or a range."""
    return not set(name).isdisjoint("*?:")


def _places(wanted: str, keys: list[str]) -> Sequence[int]:
    for colon in (place for place, letter in enumerate(wanted) if letter == ":"):
        ends = wanted[:colon].strip(), wanted[colon + 1 :].strip()
        if set(ends) <= set(keys):
            first, last = sorted(map(keys.index, ends))
            return range(first, last + 1)
    # Brackets are part of many names, such as embedding[0] and "mass [kg]".
    pattern = wanted.replace("[", "[[]")
    return [place for place, key in enumerate(keys) if fnmatchcase(key, pattern)]


def log_columns(log: Sequence[Any], names: Sequence[str] | None, d: int) -> tuple[int, ...]:
    """Find the features that `log` names. If the d features have no `names`, it gives positions."""
    if not log:
        return ()
    known = list(names or map(str, range(d)))
    wanted = selected(map(str, log), known)
    places = {fold(x): j for j, x in enumerate(known)} | {x: j for j, x in enumerate(known)}
    found = [places.get(name, places.get(fold(name), -1)) for name in wanted]
    if -1 in found:
        raise InputError(
            f"`log` names {wanted[found.index(-1)]!r}, which is no numeric feature. The "
            f"features are {listed(known, 20)}."
        )
    return tuple(sorted(set(found)))
