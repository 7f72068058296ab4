"""What a fit did about its attributes, in words for a reader who knows nothing of the method."""

from fairaa_dask.evaluation.ruling import attribute_names
from fairaa_dask.fit.result import FitResult

NAME = 60
"""Longer names are shortened to this many characters, so that tables stay readable."""


def aim(result: FitResult) -> str:
    """Say what a fair fit chooses its mixtures for, as the end of a sentence."""
    names = attribute_names(result)
    if result.leak:
        return f"so as to bound what they reveal of {names}"
    if result.hiding:
        return f"so as to hide {names}"
    exact = result.needed_attributes and not _penalty(result)
    return f"so that, on average, they {'do not differ' if exact else 'differ less'} by {names}"


def method(result: FitResult) -> str:
    """Say in a paragraph how a fair fit went about that, and which cost is which."""
    whatever = f"whatever the value of {attribute_names(result)}"
    if result.leak:
        text = (
            f"The fit gives every row one of {result.leak.n_cells:,} mixtures, chosen so that each "
            f"is about equally common {whatever}. The cost here is against a plain fit. The cost "
            "that is stated with the bound is against a fit with equal mean mixtures."
        )
    elif result.hiding:
        text = (
            f"The fit found archetypes under which the mean mixture is the same {whatever}, and "
            "then chose the mixtures that hide it. The cost here is that of both steps, against a "
            "plain fit. The cost that is stated with the test below is that of the second step "
            "alone. The group gap says how closely the final mixtures' means agree."
        )
    elif penalty := _penalty(result):
        names = attribute_names(result)
        text = f"The fit paid a penalty of {penalty} for mean mixtures that differ by {names}."
    else:
        text = f"The fit aimed at the same mean mixture {whatever}."
    if result.needed_attributes:
        return text
    gap = " It worked from a prediction of the attribute, so a gap remains." * (not result.leak)
    return f"{text} It was blind: a row's mixture depends on its features alone.{gap}"


def setting(result: FitResult) -> str:
    """Say in a phrase how strongly a model of a sweep was fair."""
    if result.leak:
        return f"with a leak budget of {result.leak.max_leak:g}"
    return f"at {_penalty(result) or 'full strength'}"


def strengths(result: FitResult) -> str:
    """Say what the strengths of a sweep mean, given the model at the largest."""
    if result.leak:
        return "The leak budget is what any classifier may gain over a balanced accuracy of 50%."
    end = "the fit hides the attribute" if result.hiding else "all groups have one mean mixture"
    if not result.needed_attributes:
        end = (
            "the mean mixture no longer depends on a prediction of the attribute. These fits were "
            "blind to the attribute itself, so a gap remains"
        )
    return f"The strength runs from 0, a plain fit, to ∞, where {end}."


def _penalty(result: FitResult) -> str:
    """Name the strength of the fairness penalty, or return nothing for the constraint ZS = 0."""
    return "" if result.penalty is None else f"strength {result.penalty:g}"
