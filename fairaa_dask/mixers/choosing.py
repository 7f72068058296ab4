"""Choosing the mixer for `equalize="auto"`: the first, by cost, from which nothing is read back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fairaa_dask.mixers.cells.fallback import FallbackCells
from fairaa_dask.mixers.population import Population
from fairaa_dask.mixers.read_back import Fit, Mixed, Question, held_out, read_back
from fairaa_dask.mixers.simplex import EqualMeans, Plain
from fairaa_dask.mixers.ties import Ties
from fairaa_dask.mixers.transport import Transport
from fairaa_dask.mixers.transport.learning import (
    COARSE,
    FINE,
    Resolution,
    partitions_of,
    typical_size,
)
from fairaa_dask.records.hiding import Asked, Reading

FEWEST_PEOPLE = 200
"""With fewer, a held-out half is too small to show anything."""
_PEOPLE_TO_RULE_OUT = 2_000
"""With fewer, no interval is narrow enough to show that the groups need no transport."""
_SMALL_LEAK, _DOUBTFUL_LEAK = 0.035, 0.01
"""How far above chance a score, or else the lower end of its interval, may lie."""
_LEAK_WITHOUT_NOISE = 0.05
"""Noise covers a map's own errors, so a map without it gets no benefit of the doubt above this."""
_LITTLE = 0.1
"""Groups differ little if their plain mixtures are read back at less than this above chance."""
_AFFORDABLE, _LEAK_PER_COST = 0.1, 0.35
"""A safer candidate may lose this much more of the variance than the first. Beyond that, it must
lower the leak by so much for each further share that it loses."""
_FROM_MEANS = replace(COARSE, from_means=True)
_LONG, _PEOPLE_FOR_LONG = replace(_FROM_MEANS, steps=lambda _: 40), 3_000
"""In groups of so many people, twice the steps hide more than noise does, and cost no variance."""


@dataclass(frozen=True)
class _Candidate:
    """One way to fit a mixer, with the tests by which it is passed over."""

    fit: Fit
    suits: Callable[[Population], bool] = lambda _: True
    """Whether these rows allow it at all."""
    is_unsafe: Callable[[Population, Sequence[Question], Sequence[Reading]], bool] = lambda *_: (
        False
    )
    """Whether it may leak more than its readings show."""


def _transport(resolution: Resolution, smoothing: float) -> _Candidate:
    return _Candidate(partial(Transport.fit, resolution=resolution, smoothing=smoothing))


def _needs_noise(
    population: Population, asked: Sequence[Question], readings: Sequence[Reading]
) -> bool:
    """Whether a map without noise, with these `readings`, may leak groups that differ much."""
    if all(each.excess <= _LEAK_WITHOUT_NOISE for each in readings if each.asked is Asked.GROUPS):
        return False
    trial = Mixed.by(Plain(), population).trial(CHOOSING_SPLIT)
    plain = (read_back(each, [trial]) for each in asked if each.asked is Asked.GROUPS)
    return any(each.excess >= _LITTLE for each in plain if each)


def _suits_a_long_map(population: Population) -> bool:
    return typical_size(population, partitions_of(population)) >= _PEOPLE_FOR_LONG


_CELLS = _Candidate(FallbackCells.learn, FallbackCells.suits)
_CANDIDATES: dict[Ties, list[_Candidate]] = {
    Ties.NONE: [
        replace(_transport(_FROM_MEANS, 0.0), is_unsafe=_needs_noise),
        replace(_transport(_LONG, 0.0), suits=_suits_a_long_map, is_unsafe=_needs_noise),
        _transport(_FROM_MEANS, 0.3),
        _transport(FINE, 0.3),
        _CELLS,
        _transport(FINE, 1.3),
    ],
    Ties.SOME: [
        _transport(COARSE, 0.65),
        _transport(FINE, 0.65),
        _CELLS,
        _transport(FINE, 1.3),
        _transport(FINE, 3.0),
    ],
    Ties.HEAVY: [_transport(FINE, 1.5), _CELLS, _transport(FINE, 3.0), _transport(FINE, 6.0)],
}
"""The mixers that are tried in turn. Tied rows always get noise, since the few rows of a check
cannot see all the ties that many new rows would show."""
CHOOSING_SPLIT = 1


def choose(population: Population, asked: Sequence[Question], ties: Ties, *, gaps: bool) -> Fit:
    """Return the way to fit the mixer that hides the answers to `asked` at the least cost.

    `gaps` says whether the fit leaves out missing values.
    """
    candidates = _CANDIDATES[ties]
    people = population.people.max() + 1
    if people < FEWEST_PEOPLE:
        return candidates[0].fit
    # A shift of whole groups would show in their ties, and in the way their gaps are completed.
    free: Fit = EqualMeans.fit if ties is Ties.NONE and not gaps else Plain.fit
    if people >= _PEOPLE_TO_RULE_OUT:
        trial = Mixed.by(free(population), population).trial(CHOOSING_SPLIT)
        if all(_rules_out_a_leak(read_back(each, [trial])) for each in asked):
            return free
    best, least, costs = candidates[0].fit, np.inf, []
    for candidate in (each for each in candidates if each.suits(population)):
        mixed = held_out(candidate.fit, population, CHOOSING_SPLIT)
        trials = [each.trial(CHOOSING_SPLIT) for each in mixed]
        if not (readings := [found for each in asked if (found := read_back(each, trials))]):
            break
        if candidate.is_unsafe(population, asked, readings):
            continue
        worst = max(readings, key=lambda each: each.score.low - each.chance)
        costs.append(np.mean([_lost_share(each) for each in mixed]))
        harm = worst.excess + _LEAK_PER_COST * max(0.0, costs[-1] - costs[0] - _AFFORDABLE)
        # A gain of one standard error could be luck.
        if harm < least - (worst.score.value - worst.score.low) / 2:
            best, least = candidate.fit, harm
        if all(map(_passes, readings)):
            break
    return best


def _passes(reading: Reading) -> bool:
    """Whether a leak is small or doubtful. A map from half the rows leaks more than the final."""
    return reading.excess <= _SMALL_LEAK or reading.score.low <= reading.chance + _DOUBTFUL_LEAK


def _lost_share(mixed: Mixed) -> float:
    """The squared error of these mixtures, as a share of the variance in the archetypes' span."""
    rows, B = mixed.population.rows, mixed.population.model.A
    error, total = (rows.w @ np.square(x).sum(axis=1) for x in (rows.X - mixed.S @ B, rows.X))
    return float(error / (total or 1.0))


def _rules_out_a_leak(reading: Reading | None) -> bool:
    """Whether the interval includes chance and no leak that matters. A tail's is always wider."""
    if reading is None:
        return False
    score = reading.score
    upper = score.value if reading.asked is Asked.PART else score.high
    return score.low <= reading.chance and upper <= reading.chance + _SMALL_LEAK
