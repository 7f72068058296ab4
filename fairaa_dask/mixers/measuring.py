"""Measuring, for the user, what the chosen mixer hides. It uses a split that did not choose it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.attributes.bands import band_labels
from fairaa_dask.mixers.choosing import CHOOSING_SPLIT, FEWEST_PEOPLE
from fairaa_dask.mixers.population import Population
from fairaa_dask.mixers.read_back import (
    Fit,
    Mixed,
    Question,
    Trial,
    group_question,
    held_out,
    read_back,
)
from fairaa_dask.numerics.model import Mixer
from fairaa_dask.records.hiding import Asked, Hiding, Reading, SmallGroup

_SPLIT = CHOOSING_SPLIT + 1
_SMALL_GROUP, _SMALL_SHARE = 300, 0.1
"""A group is small if it has fewer people than this, and under this share of the largest's."""
_NAMED_GROUPS = 4
"""The smallest groups get a figure of their own, and the others are counted."""
_ROWS_OF_PERSON = 1.2
"""With more rows than this to a person, their pooled rows are read too."""
_REDRAWN_ROWS = 8_000


def measure(
    fit: Fit,
    mixer: Mixer,
    population: Population,
    attributes: Sequence[Attribute],
    asked: Sequence[Question],
    on_X: Callable[[Question], Reading | None],
) -> Hiding:
    """Say how well `mixer`, which `fit` learnt, hides the attributes. Its cost is left at 0."""
    people = int(population.people.max()) + 1
    mixed = held_out(fit, population, _SPLIT) if people >= FEWEST_PEOPLE else []
    trials = [each.trial(_SPLIT) for each in mixed]
    answered = {each: found for each in asked if (found := read_back(each, trials))}
    small = _small_groups(population, attributes)
    hiding = Hiding(
        attributes=tuple(each.name for each in attributes),
        method=mixer.sentence(),
        people=people,
        readings=tuple(answered.values()),
        bands={each.name: tuple(band_labels(each.edges)) for each in attributes if not each.groups},
        small_groups=tuple(
            SmallGroup(question.name, size, read_back(question, trials))
            for size, question in small[:_NAMED_GROUPS]
        ),
        n_small_groups=len(small),
        crossings_covered=len(attributes) == 1 or _covers_crossings(population, answered),
        leading_changes=_leading_changes(mixer, population),
    )
    if hiding.worst is None:
        return hiding
    worst = next(question for question, reading in answered.items() if reading is hiding.worst)
    repeated = len(population.rows) > _ROWS_OF_PERSON * people
    pooled = [each.pooled_trial(_SPLIT) for each in mixed if repeated]
    by_rows = list(_unweighted(trials))
    return replace(
        hiding, on_X=on_X(worst), pooled=read_back(worst, pooled), by_rows=read_back(worst, by_rows)
    )


def _small_groups(
    population: Population, attributes: Sequence[Attribute]
) -> list[tuple[int, Question]]:
    """Each small group's people, with the question that asks for it. The smallest comes first."""
    small = []
    for u, attribute in enumerate(attributes):
        sizes = population.sizes([u])
        limit = min(_SMALL_GROUP, _SMALL_SHARE * sizes.max()) * bool(attribute.groups)
        for code in np.flatnonzero((sizes > 0) & (sizes < limit)).tolist():
            small.append((round(sizes[code]), group_question(population, attribute, u, code)))
    return sorted(small, key=lambda each: each[0])


def _covers_crossings(population: Population, answered: dict[Question, Reading]) -> bool:
    """Whether the attributes' crossing was read, and nearly everyone is in one that could be."""
    count = len(population.grouping.levels)
    if sum(each.asked is Asked.GROUPS for each in answered) <= count:
        return False
    sizes = population.sizes(range(count))
    return bool(sizes[sizes < FEWEST_PEOPLE / 4].sum() < 0.05 * sizes.sum())


def _unweighted(trials: Sequence[Trial]) -> Iterator[Trial]:
    """The trials with every person counted once, if the weights differ within the groups."""
    for trial in trials:
        z, w = trial.people.z, trial.people.w
        _, first, group = np.unique(z, axis=0, return_index=True, return_inverse=True)
        if not np.allclose(w, w[first[group]], rtol=0.2, atol=0):
            yield replace(trial, people=replace(trial.people, w=np.ones(len(w))))


def _leading_changes(mixer: Mixer, population: Population) -> float | None:
    """The share of rows whose leading archetype other noise would change, if there is any noise."""
    if not mixer.draws:
        return None
    at = np.arange(0, len(population.rows), -(-len(population.rows) // _REDRAWN_ROWS))
    some = replace(population, rows=population.rows[at])
    other = mixer.drawing(replace(mixer.draws, secret=mixer.draws.secret ^ 1))
    first, second = (Mixed.by(each, some).S.argmax(axis=1) for each in (mixer, other))
    return float(np.average(first != second, weights=some.weights))
