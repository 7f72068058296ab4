"""Choosing the mixer for `equalize="auto"`: the first, by cost, from which nothing is read back."""

from collections.abc import Iterator, Sequence
from functools import partial

from fairaa_dask.mixers.population import Population
from fairaa_dask.mixers.read_back import Fit, Mixed, Question, Trial, held_out, read_back
from fairaa_dask.mixers.simplex import EqualMeans, Plain
from fairaa_dask.mixers.transport import Transport
from fairaa_dask.records.audit import MARGIN
from fairaa_dask.records.hiding import Asked, Reading

FEWEST_PEOPLE = 200
"""With fewer, a held-out half is too small to show anything."""
_PEOPLE_TO_RULE_OUT = 2_000
"""With fewer, no interval is narrow enough to show that the groups need no transport."""
_SMALL_LEAK = 0.04
"""A mixer that moves no row by its group's distribution must rule out a larger leak than this."""
_SLIGHT_GAIN = 0.01
"""More noise is not worth its cost if it lowers the leak by less than this."""
_TIED_SMOOTHING = (0.65, 1.0, 2.0, 4.0, 10.0)
_SMOOTHING = (0.0, 0.2, 0.65, 2.0, 10.0)
"""The amounts of noise that are tried in turn. Tied rows always get some, since the few rows of a
check cannot see ties that many new rows would show."""
CHOOSING_SPLIT = 1


def choose(population: Population, asked: Sequence[Question], *, tied: bool, gaps: bool) -> Fit:
    """Return the way to fit the cheapest mixer that passes, or else the one that leaks least.

    `tied` says whether rows are tied, and `gaps` whether some have missing values.
    """
    fits = [partial(Transport.fit, smoothing=x) for x in (_TIED_SMOOTHING if tied else _SMOOTHING)]
    people = population.people.max() + 1
    if people < FEWEST_PEOPLE:
        return fits[0]
    # A shift of whole groups would show in their ties, and in the way their gaps are completed.
    free: Fit = Plain.fit if tied or gaps else EqualMeans.fit
    if people >= _PEOPLE_TO_RULE_OUT:
        trial = Mixed.by(free(population), population).trial(CHOOSING_SPLIT)
        if all(_rules_out_a_leak(each) for each in _readings(asked, [trial])):
            return free
    leaks = []
    for fit in fits:
        trials = [each.trial(CHOOSING_SPLIT) for each in held_out(fit, population, CHOOSING_SPLIT)]
        # A map from half the rows leaks more than the final one, so only a clear leak counts.
        readings = list(_readings(asked, trials))
        if all(each.score.low <= each.chance + MARGIN for each in readings):
            return fit
        leaks.append(max(each.score.low - each.chance for each in readings))
    return next(x for x, leak in zip(fits, leaks, strict=True) if leak < min(leaks) + _SLIGHT_GAIN)


def _readings(asked: Sequence[Question], trials: Sequence[Trial]) -> Iterator[Reading]:
    return filter(None, (read_back(question, trials) for question in asked))


def _rules_out_a_leak(reading: Reading) -> bool:
    """Whether the interval includes chance and no leak that matters. A tail's is always wider."""
    score = reading.score
    upper = score.value if reading.asked is Asked.PART else score.high
    return score.low <= reading.chance and upper <= reading.chance + _SMALL_LEAK
