"""Measuring, for the user, what the chosen mixer hides. It uses a split that did not choose it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fairaa_dask.classifiers import FEWEST_GROUP_ROWS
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
from fairaa_dask.numerics.mixing.grouping import effective_sizes
from fairaa_dask.numerics.model import Mixer
from fairaa_dask.numerics.rows import value_hashes
from fairaa_dask.records.hiding import Asked, Hiding, Reading, SmallGroup

_SPLIT = CHOOSING_SPLIT + 1
_SMALL_GROUP, _SMALL_SHARE = 300, 0.1
"""A group is small if it has fewer people than this, and under this share of the largest's."""
_NAMED_GROUPS = 4
"""The smallest groups get a figure of their own, and the others are counted."""
_REDRAWN_ROWS = 8_000


def measure(
    fit: Fit,
    mixer: Mixer,
    population: Population,
    attributes: Sequence[Attribute],
    asked: Sequence[Question],
    on_X: Callable[[Question, np.ndarray], Reading | None],
) -> Hiding:
    """Say how well `mixer`, which `fit` learnt, hides the attributes. Its cost is left at 0.

    `on_X` answers a question from the features, among the groups in a mask.
    """
    people = int(population.people.max()) + 1
    mixed = held_out(fit, population, _SPLIT) if people >= FEWEST_PEOPLE else []
    trials = [each.trial(_SPLIT) for each in mixed]
    answered = {each: found for each in asked if (found := _reading(each, trials))}
    covered = len(attributes) == 1
    # The question about the attributes' crossing, if there is one, follows their own.
    for crossing in [each for each in asked if each.asked is Asked.GROUPS][len(attributes) :]:
        covered = crossing in answered and _fills_crossings(population)
        if not covered and crossing in answered and not answered[crossing].leaks:
            del answered[crossing]  # a figure from a few of the crossings would speak for them all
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
        crossings_covered=covered,
        leading_changes=_leading_changes(mixer, population),
    )
    if hiding.worst is None:
        return hiding
    worst = next(question for question, reading in answered.items() if reading is hiding.worst)
    tested = _tested(worst, trials)
    hiding = replace(hiding, on_X=on_X(worst, tested))
    if _has_weights(population):
        even = [_weighted(each, np.ones(len(each.people))) for each in trials]
        hiding = replace(hiding, by_rows=read_among(worst, even, tested))
    repeated = [some for each in mixed if len((some := _repeated(each)).S)]
    if pooled := read_back(worst, [each.pooled_trial(_SPLIT) for each in repeated]):
        rows = np.concatenate([np.bincount(each.population.people) for each in repeated])
        hiding = replace(hiding, pooled=pooled, pooled_rows=float(rows.mean()))
    return hiding


def read_among(question: Question, trials: Sequence[Trial], tested: np.ndarray) -> Reading | None:
    """Tell apart just the groups in the mask `tested`, or give None if one has too few people.

    Scores of other groups would have another chance level, and could not stand side by side.
    """
    if tested.sum() < 2 or not _tested(question, trials)[tested].all():
        return None
    kept = [_weighted(x, x.people.w * tested[question.answers(x.people.z)]) for x in trials]
    return read_back(question, kept)


def _reading(question: Question, trials: Sequence[Trial]) -> Reading | None:
    if question.asked is not Asked.GROUPS or not trials:
        return read_back(question, trials)
    tested, present = _tested(question, trials), _sizes(question, trials).any(axis=0)
    found = read_among(question, trials, tested)
    return found and replace(found, untested=int(present.sum() - tested.sum()))


def _tested(question: Question, trials: Sequence[Trial]) -> np.ndarray:
    """Which of the question's groups have enough people in every trial, of shape (classes,)."""
    return np.asarray(_sizes(question, trials).min(axis=0) >= FEWEST_GROUP_ROWS - 1e-6)


def _sizes(question: Question, trials: Sequence[Trial]) -> np.ndarray:
    """The effective number of people in each group, of shape (trials, classes)."""
    people = (trial.people for trial in trials)
    return np.array(
        [effective_sizes(question.answers(x.z), x.w, x.ids, question.classes) for x in people]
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


def _fills_crossings(population: Population) -> bool:
    """Whether nearly everyone is in a crossing of the attributes that is large enough to read."""
    sizes = population.sizes(range(len(population.grouping.levels)))
    return bool(sizes[sizes < FEWEST_PEOPLE / 4].sum() < 0.05 * sizes.sum())


def _has_weights(population: Population) -> bool:
    """Whether the rows' weights differ within the groups, where they can change a score."""
    banded, w = population.grouping.banded(population.rows.z), population.weights
    _, first, group = np.unique(banded, axis=0, return_index=True, return_inverse=True)
    return not np.allclose(w, w[first[group]], rtol=0.2, atol=0)


def _weighted(trial: Trial, w: np.ndarray) -> Trial:
    return replace(trial, people=replace(trial.people, w=w))


def _repeated(mixed: Mixed) -> Mixed:
    """The rows of those people who have different rows. Mere copies would add nothing."""
    population, people = mixed.population, mixed.population.people
    hashes, first = value_hashes(population.rows.X), np.unique(people, return_index=True)[1]
    kept = np.isin(people, people[hashes != hashes[first][people]])
    return Mixed(replace(population, rows=population.rows[kept]), mixed.S[kept])


def _leading_changes(mixer: Mixer, population: Population) -> float | None:
    """The share of rows whose leading archetype other noise would change, if there is any noise."""
    if not mixer.draws:
        return None
    at = np.arange(0, len(population.rows), -(-len(population.rows) // _REDRAWN_ROWS))
    some = replace(population, rows=population.rows[at])
    other = mixer.drawing(replace(mixer.draws, secret=mixer.draws.secret ^ 1))
    first, second = (Mixed.by(each, some).S.argmax(axis=1) for each in (mixer, other))
    return float(np.average(first != second, weights=some.weights))
