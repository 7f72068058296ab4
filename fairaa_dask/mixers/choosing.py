"""Choosing the mixer for `equalize="auto"`: the first, by cost, from which nothing is read back."""

from collections.abc import Iterator, Sequence
from functools import partial

from fairaa_dask.mixers.population import Population
from fairaa_dask.mixers.read_back import Fit, Mixed, Question, Trial, held_out, read_back
from fairaa_dask.mixers.simplex import EqualMeans, Plain
from fairaa_dask.mixers.transport import Transport
from fairaa_dask.records.hiding import Asked, Reading

FEWEST_PEOPLE = 200
"""With fewer, a held-out half is too small to show anything."""
_PEOPLE_TO_RULE_OUT = 2_000
"""With fewer, no interval is narrow enough to show that the groups need no transport."""
_MARGIN = 0.04
"""How far above chance the upper end of an interval may lie."""
_TIED_SMOOTHING = (0.3, 0.6, 1.2, 3.0, 10.0)
_SMOOTHING = (0.0, 0.1, *_TIED_SMOOTHING)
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
        return fits[tied]
    # A shift of whole groups would show in their ties, and in the way their gaps are completed.
    free: Fit = Plain.fit if tied or gaps else EqualMeans.fit
    if people >= _PEOPLE_TO_RULE_OUT:
        trial = Mixed.by(free(population), population).trial(CHOOSING_SPLIT)
        if all(_unseen(each) and _small(each) for each in _readings(asked, [trial])):
            return free
    leaks = []
    for fit in fits:
        trials = [each.trial(CHOOSING_SPLIT) for each in held_out(fit, population, CHOOSING_SPLIT)]
        failed = [x.excess for x in _readings(asked, trials) if not (_unseen(x) or _small(x))]
        if not failed:
            return fit
        leaks.append(max(failed))
    return fits[leaks.index(min(leaks))]


def _readings(asked: Sequence[Question], trials: Sequence[Trial]) -> Iterator[Reading]:
    return filter(None, (read_back(question, trials) for question in asked))


def _unseen(reading: Reading) -> bool:
    """Whether the interval reaches down to chance."""
    return reading.score.low <= reading.chance


def _small(reading: Reading) -> bool:
    """Whether the interval rules out a leak that matters. That of a few rows never could."""
    upper = reading.score.value if reading.asked is Asked.PART else reading.score.high
    return upper <= reading.chance + _MARGIN
