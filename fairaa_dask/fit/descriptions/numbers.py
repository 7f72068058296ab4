"""Values and shares as text, with as few digits as still tell the truth."""

import math
from decimal import Decimal

_STEPS_PER_SPREAD = 5
"""The last digit that is shown is worth at most a fifth of the variable's spread."""
_SPARE_DIGITS = 2
"""A value that would read as 0, or as the one beside it, gets up to this many more digits."""
_MOST_DECIMALS = 6
_LARGEST = 1e12
"""Beyond these two limits a number is written with an exponent."""
_ROUNDING = 1e-6
"""A share this near to 0 or 1 differs from it only by the solver's rounding."""


def decimals_for(spread: float) -> int:
    """Return how many decimals suit a variable of this spread. It is negative for a wide one."""
    return -math.floor(math.log10(spread / _STEPS_PER_SPREAD))


def decimals_of(constant: float) -> int:
    """Return how many decimals a constant has, within its first six digits."""
    return -int(Decimal(f"{constant:.6g}").normalize().as_tuple().exponent)


def number_text(value: float, decimals: int) -> str:
    """Write a value with so many decimals, or a few more if it would otherwise read as 0."""
    places = range(max(decimals, 0), max(decimals, 0) + _SPARE_DIGITS + 1)
    shown = next((each for each in places if round(value, each)), None)
    if shown is None:
        return "0"
    if shown > _MOST_DECIMALS or abs(value) >= _LARGEST:
        digits = math.floor(math.log10(abs(value))) + (shown if decimals > 0 else decimals)
        return f"{value:.{min(max(digits, 1), 15)}e}"
    # Four digits take no separator, as they may be a year.
    return f"{value:{',' * (abs(value) >= 9999.5)}.{shown}f}"


def share_text(share: float, decimals: int = 0) -> str:
    """Write a share as a percentage. Only none reads as 0%, and only all as 100%."""
    if min(share, 1 - share) < _ROUNDING:
        return "0%" if share < 0.5 else "100%"
    for places in (decimals, max(decimals, 1)):
        if 0 < round(100 * share, places) < 100 and (places or 0.01 <= share <= 0.99):
            return f"{share:.{places}%}"
    return "<0.1%" if share < 0.5 else ">99.9%"


def pair_texts(value: float, other: float, decimals: int, *, shares: bool) -> tuple[str, str]:
    """Write two values that stand side by side, with more decimals if that tells them apart."""
    write = share_text if shares else number_text
    more = range(max(decimals, 0) + 1, max(decimals, 0) + _SPARE_DIGITS + 1)
    pairs = [(write(value, places), write(other, places)) for places in (decimals, *more)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])
