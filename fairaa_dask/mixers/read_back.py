"""Reading the attributes back from mixtures, with classifiers that are tested on other people."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairaa_dask.classifiers import Estimate, Target, cross_validate, one_row_per_person
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.attributes.bands import group_labels, grouping_of
from fairaa_dask.limits import MAX_GROUPS
from fairaa_dask.mixers import mixture_function
from fairaa_dask.mixers.population import Population
from fairaa_dask.numerics.model import Mixer
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.records.audit import Score
from fairaa_dask.records.hiding import Asked, Reading

TAIL = 0.03
"""The share of the rows at each end of a continuous attribute that must not stand out."""
_ENOUGH_PEOPLE = 6_000
"""A held-out half with fewer people also changes places with the other, to narrow the interval."""

Fit = Callable[[Population], Mixer]
"""Learns a mixer from some rows."""


@dataclass(frozen=True, eq=False)
class Question:
    """Something about a row's attributes that a classifier tries to tell."""

    name: str
    asked: Asked
    answers: Callable[[np.ndarray], np.ndarray]
    """From attributes z, (rows, attributes), to each row's class or value, of shape (rows,)."""
    classes: int
    """How many classes there are, or 0 for a value."""

    def target(self, rows: Rows, probabilities: np.ndarray, seed: int) -> Target:
        """The answers to predict in a sample, whose rows were drawn with these probabilities."""
        attribute = Attribute(self.name, tuple(range(self.classes)) or None)
        return Target.of(attribute, self.answers(rows.z) * 1.0, rows, probabilities, seed)


def questions(attributes: Sequence[Attribute], z: np.ndarray, w: np.ndarray) -> Iterator[Question]:
    """Ask for each attribute, for their crossing, and for a continuous one's value and tails.

    The tails are those of `z`, of shape (rows, attributes), with the weights `w`, (rows,).
    """
    grouping = grouping_of(attributes)

    def groups(name: str, chosen: Sequence[int]) -> Question:
        count = grouping.count(chosen)
        return Question(name, Asked.GROUPS, lambda z: grouping.crossed(z, chosen), count)

    def continuous(name: str, u: int) -> Iterator[Question]:
        low, high = np.quantile(z[:, u], [TAIL, 1 - TAIL], weights=w, method="inverted_cdf")
        yield Question(f"the value of {name}", Asked.VALUE, lambda z: z[:, u], 0)
        yield Question(f"the lowest {TAIL:.0%} of {name}", Asked.PART, lambda z: z[:, u] <= low, 2)
        yield Question(
            f"the highest {TAIL:.0%} of {name}", Asked.PART, lambda z: z[:, u] >= high, 2
        )

    for u, attribute in enumerate(attributes):
        yield groups(attribute.name, [u])
        if not attribute.groups:
            yield from continuous(attribute.name, u)
    if len(attributes) > 1 and grouping.n_groups <= MAX_GROUPS:
        yield groups(" × ".join(each.name for each in attributes), range(len(attributes)))


def group_question(population: Population, attribute: Attribute, u: int, code: int) -> Question:
    """Ask whether a row is in one group of attribute number `u`."""
    name, grouping = group_labels(attribute)[code], population.grouping
    name = f"{attribute.name} = {name}" if attribute.groups else name
    return Question(name, Asked.PART, lambda z: grouping.crossed(z, [u]) == code, 2)


@dataclass(frozen=True, eq=False)
class Trial:
    """A matrix with one row for each of some people, such as their mixtures."""

    people: Rows
    """Its X is the matrix."""
    seed: int

    @classmethod
    def of(cls, matrix: np.ndarray, rows: Rows, people: np.ndarray, seed: int) -> "Trial":
        """Take a random row of `matrix` for each of `people`, (rows,), with all their weight."""
        chosen, w = one_row_per_person(people, rows.ids, rows.untrimmed_weights, seed)
        if len(chosen) == len(rows):  # no copy of a matrix that may be wide
            return cls(Rows(rows.ids, matrix, rows.z, rows.untrimmed_weights), seed)
        return cls(Rows(rows.ids[chosen], matrix[chosen], rows.z[chosen], w), seed)

    def estimate(self, question: Question) -> tuple[Estimate, Target] | None:
        """The better classifier's held-out score, or None if there are too few people."""
        target = question.target(self.people, np.ones(len(self.people)), self.seed)
        return (cross_validate(self.people.X, target).best, target) if target.judgeable else None


@dataclass(frozen=True, eq=False)
class Mixed:
    """Some rows, with the mixtures S, (rows, K), that a mixer gave them."""

    population: Population
    S: np.ndarray

    @classmethod
    def by(cls, mixer: Mixer, population: Population) -> "Mixed":
        return cls(
            population, mixture_function(replace(population.model, mixer=mixer))(population.rows)
        )

    def trial(self, number: int) -> Trial:
        """One mixture of each person. Each `number` gives other folds."""
        population = self.population
        return Trial.of(self.S, population.rows, population.people, population.seed ^ number)

    def pooled_trial(self, number: int) -> Trial:
        """The mean and the variance of all the mixtures of each person."""
        people, counts = self.population.people, np.bincount(self.population.people)

        def mean(values: np.ndarray) -> np.ndarray:
            return np.column_stack([np.bincount(people, x) / counts for x in values.T])[people]

        pooled = np.hstack([means := mean(self.S), mean(np.square(self.S - means))])
        return replace(self, S=pooled).trial(number)


def held_out(fit: Fit, population: Population, split: int) -> list[Mixed]:
    """Mix some of the people by what `fit` learns from the others, on this `split`."""
    first, second = population.split(split)
    pairs = [(first, second)] + [(second, first)] * bool(second.people.max() < _ENOUGH_PEOPLE)
    return [Mixed.by(fit(learning), tested) for learning, tested in pairs]


def read_back(question: Question, trials: Sequence[Trial]) -> Reading | None:
    """The mean score of these trials, which are of different people. None if they are too few."""
    if not (found := [each for trial in trials if (each := trial.estimate(question))]):
        return None
    scores = [target.score(estimate) for estimate, target in found]
    value = float(np.mean([each.value for each in scores]))
    below, above = np.linalg.norm(
        [[each.value - each.low, each.high - each.value] for each in scores], axis=0
    ) / len(scores)
    score = Score(value, value - float(below), value + float(above))
    chance = float(np.mean([target.chance for _, target in found]))
    return Reading(question.name, question.asked, score, chance)
