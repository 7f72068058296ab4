"""`suggest` picks a K from a sweep's figures, and words the reason for a lay reader.

It needs nothing but the figures, so it also serves a selection, and a sweep that an earlier release
stored without held-out errors.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from fairaa_dask.evaluation.choosing import elbow, explained_before_hiding, hides
from fairaa_dask.fit.validation import rare_usage
from fairaa_dask.records.significance import LEVEL

UNSTABLE = 0.5
"""An archetype that moves this share of the way to its neighbour could be taken for that one."""
_WORTHWHILE = 0.01
"""A further archetype is worth interpreting if it lowers the error by this share of the variance.

On real data some gain is nearly always significant, so the standard error alone would never stop.
"""
_WORTHWHILE_OF_REST = 0.1
"""Where little error is left, it is enough to remove this share of that."""
_INFORMATIVE = 0.1
"""If no model predicts this share of the hidden values' variance, they are a poor guide to K."""
_NEGLIGIBLE = 0.003
"""A smaller gain is never worthwhile. Spare archetypes get as much by rounding off the hull."""
SWEEP_RESAMPLES = 99
"""The clouds that each K is compared with, so that the smallest p-value is 0.01."""


class Suggestion(NamedTuple):
    """A number of archetypes, or None if the figures favour none, and the reason."""

    k: int | None
    reason: str
    cloud: bool = False
    """Whether there is none because the rows cannot be told from a structureless cloud."""


@dataclass(frozen=True)
class _Curve:
    """An error for each K in ascending order, as a share of the variance."""

    errors: dict[int, float]
    margins: dict[int, float]
    """The standard error of each one's difference from the lowest, or 0 if it has none."""

    @classmethod
    def held_out(cls, figures: xr.Dataset) -> Self:
        # The pairs were made with the whole sweep's lowest error, which a selection may lack.
        paired = (figures["held_out_paired_se"] == 0).any()
        margins = _by_k(figures, "held_out_paired_se" if paired else "held_out_se")
        return cls(_by_k(figures, "held_out_error"), margins)

    @classmethod
    def unexplained(cls, figures: xr.Dataset) -> Self:
        explained = _by_k(figures, "explained_variance_ratio")
        return cls({k: 1 - x for k, x in explained.items()}, dict.fromkeys(explained, 0.0))

    @property
    def lowest(self) -> int:
        return min(self.errors, key=self.errors.__getitem__)

    def near_lowest(self, k: int) -> bool:
        return self.errors[k] - self.errors[self.lowest] <= self.margins[k]

    def enough(self, ks: list[int]) -> int:
        """Return the smallest of `ks` on which no larger one of them is a worthwhile gain."""

        def is_enough(k: int) -> bool:
            error = self.errors[k]
            least = np.clip(_WORTHWHILE_OF_REST * error, _NEGLIGIBLE, _WORTHWHILE)
            gains = ((error - self.errors[more]) / (more - k) for more in ks if more > k)
            return self.near_lowest(k) or all(gain < least for gain in gains)

        return next(filter(is_enough, ks))


def suggest(figures: xr.Dataset) -> Suggestion:
    """Suggest a K from the variables of a sweep at one strength, which lie along `k`."""
    figures = figures.sortby("k")
    found = _suggested(figures.assign(explained_variance_ratio=explained_before_hiding(figures)))
    before = " These figures are of equal mean mixtures, before the attribute is hidden."
    if figures.sizes["k"] > 1 and (reason := _as_cloud(figures, found.k)):
        return Suggestion(None, reason, cloud=True)
    return Suggestion(found.k, found.reason + before * (hides(figures) and figures.sizes["k"] > 1))


def _as_cloud(figures: xr.Dataset, k: int | None) -> str | None:
    """Say why the rows are taken for a cloud, if they are. The other figures favour `k`."""
    p = {K: value for K, value in _by_k(figures, "p_value").items() if not np.isnan(value)}
    if not p or (k and k > max(p)) or figures.get("clustered", False):
        return None
    level = max(LEVEL / len(p), 1 / (SWEEP_RESAMPLES + 1))
    related = 1 - min(_by_k(figures, "held_out_error").values(), default=0.0) >= _INFORMATIVE
    # Unrelated columns can fill a box, whose corners at another K say nothing for this one.
    own = k is not None and k in p and not related
    if (least := p[k] if own and k else min(p.values())) <= level:
        return None
    text = (
        f"The rows show no corners or clusters beyond a structureless cloud's: the "
        f"{f'p-value at K = {k}' if own else 'smallest p-value'} is {least:.2g}, and "
        f"with so many K tried it must be {level:.2g} or less. Archetypes can summarise such "
        "rows, but need not be real types"
    )
    return text + (f"; if you need a summary all the same, take K = {k}." if k else ".")


def _suggested(figures: xr.Dataset) -> Suggestion:
    """Suggest a K from figures in ascending order of it."""
    ks = figures["k"].values.tolist()
    if len(set(ks)) == 1:
        text = f"Only K = {ks[0]} was tried, so there is nothing to compare it with."
        return Suggestion(None, f"{text} {_soundness(figures, ks[0])}".strip())
    if "Kernel" in figures.attrs.get("estimator", ""):
        return _by_explained_variance(figures, "A kernel model has no values to hide")
    if "held_out_error" not in figures:
        return _by_explained_variance(figures, "This sweep has no error on hidden values")

    curve = _Curve.held_out(figures)
    lowest, se = curve.errors[curve.lowest], _by_k(figures, "held_out_se")[curve.lowest]
    # Variation in one variable alone is real, and yet no other variable can predict it. An elbow,
    # or else stability, must then tell it from noise.
    stable = "instability" in figures and _without_flaws(figures)
    if 1 - lowest < _INFORMATIVE and (stable or _elbow_of(figures)):
        cause = f"the error on hidden values is at best {lowest:.1%} of the variance"
        return _by_explained_variance(
            figures, f"The variables say little about each other ({cause})"
        )
    if 1 - lowest <= max(_WORTHWHILE, se):
        return Suggestion(
            None,
            "No K predicts hidden values clearly better than the variables' means do, and the "
            "explained variance has no elbow. Choose the K whose archetypes you can interpret.",
        )
    return _by_held_out_error(figures, curve)


def flaws_of(figures: xr.Dataset) -> dict[int, str]:
    """Return, for each K that has one, what speaks against its model, as a predicate."""
    explained, flaws = _by_k(figures, "explained_variance_ratio"), {}
    usage, instability = _by_k(figures, "smallest_usage"), _by_k(figures, "instability")
    for k in explained:
        if usage.get(k, 1.0) < rare_usage(k):
            flaws[k] = f"has an archetype that is hardly used ({usage[k]:.2%} of the mixtures)"
        elif instability.get(k, 0.0) > UNSTABLE:
            flaws[k] = "has an archetype that is unstable when the rows are resampled"
        elif better := [j for j in explained if j < k and explained[j] > explained[k]]:
            flaws[k] = f"explains less of the variance than K = {max(better)} does"
    return flaws


def _by_held_out_error(figures: xr.Dataset, curve: _Curve) -> Suggestion:
    """Suggest a K for a sweep whose models predict hidden values."""
    ks, flaws, bend = list(curve.errors), flaws_of(figures), _elbow_of(figures)
    best, sound = curve.enough(ks), _without_flaws(figures)
    # Of very few variables, hiding one leaves the mixture open, and the error can mislead.
    if bend and bend > best and bend in sound:
        text = f"though archetypes beyond {best} do little to predict hidden values"
        return _at_elbow(figures, bend, text)
    if bend and bend < best and bend == _Curve.unexplained(figures).enough(ks):
        return _at_elbow(figures, bend, "and further archetypes add less than one point each")

    subject = "error on hidden values" + _measured_on(figures)
    if best not in flaws or best == bend or not sound:
        return Suggestion(best, f"{_why_enough(curve, best, subject)} {_soundness(figures, best)}")
    k = curve.enough(sound)
    return Suggestion(
        k,
        f"The {subject} favours K = {best} ({curve.errors[best]:.1%} of the variance), but that "
        f"model {flaws[best]}. {_why_instead(k, sound)}; its error is {curve.errors[k]:.1%}.",
    )


def _by_explained_variance(figures: xr.Dataset, cause: str) -> Suggestion:
    """Suggest a K without the held-out error. `cause` is a clause that says why."""
    curve, flaws, bend = _Curve.unexplained(figures), flaws_of(figures), _elbow_of(figures)
    ks, sound = list(curve.errors), _without_flaws(figures)
    best = bend or curve.enough(ks)
    if bend:
        found = f"has its elbow at K = {bend}"
    elif best == ks[-1]:
        found = f"is still rising at K = {best}, the largest tried"
    else:
        found = f"gains less than one point per archetype beyond K = {best}"
    text = f"{cause}, so this goes by the explained variance, which {found}."
    if best not in flaws or bend or not sound:
        return Suggestion(best, f"{text} {_soundness(figures, best)}".strip())
    k = curve.enough(sound)
    return Suggestion(k, f"{text} But that model {flaws[best]}; {_why_instead(k, sound)}.")


def _at_elbow(figures: xr.Dataset, k: int, clause: str) -> Suggestion:
    text = f"The explained variance has its elbow at K = {k}, {clause}."
    return Suggestion(k, f"{text} {_soundness(figures, k)}")


def _elbow_of(figures: xr.Dataset) -> int | None:
    return elbow(figures["k"].values, figures["explained_variance_ratio"].values)


def _without_flaws(figures: xr.Dataset) -> list[int]:
    """Return each K whose model has no flaw. One archetype has none, but is no alternative."""
    return sorted(set(figures["k"].values.tolist()) - {1, *flaws_of(figures)})


def _why_instead(k: int, sound: list[int]) -> str:
    """Say why `k`, of the `sound` K, takes the place of one whose model has a flaw."""
    if k == sound[-1]:
        return f"K = {k} is the largest with no flaw, such as an unstable or hardly used archetype"
    return f"K = {k} has no flaw, and no other model without one is clearly better"


def _why_enough(curve: _Curve, k: int, subject: str) -> str:
    """Say in a sentence why `k`, which is `curve.enough` of all its K, needs no more archetypes."""
    (first, *_, last), lowest = curve.errors, curve.lowest
    here, there = (f"{curve.errors[each]:.1%}" for each in (k, lowest))
    if k == last:
        return (
            f"The {subject} is still falling at K = {k}, the largest tried ({here} of the "
            "variance), so try larger ones too."
        )
    if k == lowest:
        text = f"The {subject} is lowest at K = {k} ({here} of the variance)"
    elif here == there:
        text = f"The {subject} levels off at K = {k} ({here} of the variance)"
    elif curve.near_lowest(k):
        text = (
            f"At K = {k} the {subject} ({here} of the variance) is within one standard error of "
            f"the lowest ({there} at K = {lowest})"
        )
    else:
        text = (
            f"The {subject} is {here} of the variance at K = {k}, and falls by less than one point "
            f"per further archetype (to {there} at K = {lowest}"
            f"{', the largest tried' * (lowest == last)})"
        )
    return text + ("; no smaller K was tried." if k == first > 2 else ".")


def _measured_on(figures: xr.Dataset) -> str:
    """Say, as an aside, if the held-out error is not that of the final model."""
    return " (before the bound on the leak is applied)" * ("leak_expected" in figures)


def _soundness(figures: xr.Dataset, k: int) -> str:
    """Say in a sentence how stable and how well used the archetypes at `k` are, if it is known."""
    if flaw := flaws_of(figures).get(k):
        return f"Take care: the model with K = {k} {flaw}."
    if "smallest_usage" not in figures or k == 1:
        return ""
    use = f"makes up {_by_k(figures, 'smallest_usage')[k]:.1%} of the mixtures"
    if "instability" not in figures:
        return f"At K = {k} the least used archetype {use}; stability was not measured."
    return f"The {k} archetypes are stable when the rows are resampled, and the least used {use}."


def _by_k(figures: xr.Dataset, name: str) -> dict[int, float]:
    """Return a variable's values by K, or nothing if the sweep lacks it."""
    if name not in figures:
        return {}
    return dict(zip(figures["k"].values.tolist(), figures[name].values.tolist(), strict=True))
