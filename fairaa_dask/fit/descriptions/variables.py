"""The features as a reader knows them: by variable, in the data's units, beside the overall value.

A variable is a numeric feature, or a categorical column with all the features that it became.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from fairaa_dask.errors import InputError
from fairaa_dask.fit.descriptions.numbers import decimals_for, decimals_of, pair_texts
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.encoder import fold, logged, unlogged
from fairaa_dask.inputs.encoder.selection import selected
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.numerics.design import reciprocal

_RIVAL = 0.5
"""A category can be named if its share is at least this fraction of the largest in its column."""
_TRACE = 0.1
"""A category with a smaller share is never added to set two archetypes apart."""


@dataclass(frozen=True)
class Trait:
    """One archetype's value in one variable, beside the value of all rows."""

    variable: str
    label: str
    """The variable's label or else its name, followed by the category if the value is a share."""
    column: int
    value: float
    overall: float
    """The mean of the fitted rows. If `logged`, it was taken of logarithms and turned back."""
    is_share: bool
    score: float
    """How far above the overall value it lies: in standard deviations, or Cohen's h for a share."""
    value_text: str
    overall_text: str
    logged: bool = False
    answer: str | None = None
    """The label of the nearest point on a survey's scale, such as "Agree"."""

    @property
    def text(self) -> str:
        """The trait in words, such as "age 49 (all: 39)"."""
        overall = "typical" if self.logged else "all"
        # A name such as "PC 1" would run into its value.
        between = " = " if self.label[-1:].isdigit() else " "
        answer = f" “{self.answer}”" if self.answer else ""
        return f"{self.label}{between}{self.value_text}{answer} ({overall}: {self.overall_text})"


class Variables:
    """The variables of a result, which compare its archetypes with all the rows."""

    def __init__(self, result: FitResult) -> None:
        self.result, encoder = result, result.provenance.encoder
        categorical = (
            list(zip(encoder.categorical, encoder.one_hot, strict=True)) if encoder else []
        )
        self._blocks = {each.column: np.r_[block] for each, block in categorical}
        self._categories = {
            int(j): (each.column, label)
            for each, block in categorical
            for j, label in zip(np.r_[block], each.labels, strict=True)
        }
        self._log, self._codebook = result.log, result.provenance.codebook
        self._A, self._mean = result.archetypes_as_read, result.model.feature_map.linear.centre
        self._deviations = _deviations(result)

    @cached_property
    def scores(self) -> np.ndarray:
        """Each archetype's `Trait.score` in each feature, of shape (K, d)."""
        A, mean = self._A, self._mean
        scores = np.nan_to_num((A - mean) * reciprocal(self._deviations))
        # In standard deviations, a trace of a rare category would be an extreme value.
        binary = (mean > 0) & np.isclose(self._deviations**2, mean * (1 - mean), 1e-6, 0)
        binary[list(self._categories)] = True
        scores[:, binary] = _angle(A[:, binary]) - _angle(mean[binary])
        return scores

    def contrasts(self, k: int, rival: int) -> np.ndarray:
        """Return how far archetype k's scores lie from a rival's, of shape (d,).

        A category counts only if k has more of it, and more than a trace.
        """
        differences, shares = self.scores[k] - self.scores[rival], list(self._categories)
        differences[shares] = differences[shares].clip(0) * (self._A[k, shares] >= _TRACE)
        return np.abs(differences)

    def ranked(self, k: int) -> np.ndarray:
        """Return one feature for each variable, that in which archetype k is most unusual first."""
        chosen = ~np.isnan(self._mean)
        for block in self._blocks.values():
            chosen[block] = block == self.column_for(k, block)
        columns = np.flatnonzero(chosen)
        return columns[np.argsort(-np.abs(self.scores[k, columns]), kind="stable")]

    def column_for(self, k: int, block: np.ndarray) -> int:
        """Choose among one variable's features the large category that most exceeds its share."""
        if len(block) == 1:
            return int(block[0])
        shares = self._A[k, block]
        excess = np.where(shares >= _RIVAL * shares.max(), shares - self._mean[block], -np.inf)
        return int(block[excess.argmax()])

    def block_of(self, column: int) -> np.ndarray:
        """Return all the features of the variable that this feature belongs to."""
        category = self._categories.get(column)
        return self._blocks[category[0]] if category else np.array([column])

    def find(self, names: Sequence[str]) -> list[np.ndarray]:
        """Return the features that each name stands for. "job=nurse" is one, and "job" several."""
        columns = np.flatnonzero(~np.isnan(self._mean))
        known = {self.result.feature_name(j): np.array([j]) for j in columns.tolist()}
        known |= self._blocks
        numeric = [x for x, at in known.items() if at[0] not in self._categories]
        offered = [*numeric, *self._blocks]
        names = [
            each for x in names for each in ([x] if x in known else selected([str(x)], offered))
        ]
        folded = {fold(name): block for name, block in known.items()}
        if unknown := [x for x in names if x not in known and fold(str(x)) not in folded]:
            raise InputError(
                f"There is no feature named {unknown[0]!r}. The model has {listed(offered, 20)}."
            )
        return [known[x] if x in known else folded[fold(str(x))] for x in names]

    def names(self, column: int) -> tuple[str, str | None]:
        """Return what a person calls a feature's variable, and its category if it is one."""
        variable, category = self._categories.get(column, (self.result.feature_name(column), None))
        label = _printable(self._codebook.label(variable))
        return label, None if category is None else _printable(str(category))

    def trait(self, k: int, column: int, more_digits: int = 0) -> Trait:
        """Return archetype k's trait in one feature."""
        column, in_log = int(column), column in self._log
        value = float(self.result.archetypes[k, column])
        overall = float(unlogged(self._mean[[column]], [0] * in_log)[0])
        variable = self._categories.get(column, (self.result.feature_name(column),))[0]
        label, category = self.names(column)
        label = label if category is None else f"{label} {_category(category)}"
        decimals = self.decimals(column, value)
        decimals = max(decimals, 0) + more_digits if more_digits else decimals
        texts = pair_texts(value, overall, decimals, shares=category is not None)
        score = float(self.scores[k, column])
        figures = value, overall, category is not None, score, *texts, in_log
        return Trait(variable, label, column, *figures, self._codebook.answer(variable, value))

    def trait_of_rows(self, column: int, value: float, overall: float, *, share: bool) -> Trait:
        """Return some rows' median in a feature, or the `share` that have it, beside all rows'."""
        decimals = 0 if share else self.decimals(column, value)
        own, of_all = pair_texts(value, overall, decimals, shares=share)
        pair = np.array([value, overall])
        read = logged(pair[:, None], [0] * (column in self._log))[:, 0]
        scaled = _angle(pair) if share else read * reciprocal(self._deviations[[column]])
        figures: dict[str, Any] = {"value": value, "overall": overall}
        figures |= {"value_text": own, "overall_text": of_all}
        score = float(scaled[0] - scaled[1])
        trait = replace(self.trait(0, column), **figures, score=score, is_share=share, logged=False)
        return replace(
            trait, answer=None if share else self._codebook.answer(trait.variable, value)
        )

    def decimals(self, column: int, value: float) -> int:
        """Return how many decimals a value of this feature is written with."""
        if column in self._categories:
            return 0
        spread = self._deviations[column]
        if column in self._log:
            spread *= 1 + abs(value)  # what a step of the logarithm is worth at this value
        return decimals_for(spread) if spread else decimals_of(value)


def _angle(shares: np.ndarray) -> np.ndarray:
    """Transform shares so that their difference is Cohen's h, which compares with a z-score."""
    return 2 * np.arcsin(np.sqrt(shares.clip(0, 1)))


def _deviations(result: FitResult) -> np.ndarray:
    """Return each feature's standard deviation, (d,), or an estimate if the result lacks it.

    It decides only the order of traits and their digits, so an estimate makes no figure false.
    """
    if result.deviations is not None:
        return result.deviations
    A, feature_map = result.archetypes_as_read, result.model.feature_map.linear
    ranges = np.nan_to_num(np.ptp(np.vstack([A, feature_map.centre]), axis=0))
    ranges[ranges <= 1e-12 * np.abs(feature_map.centre)] = 0  # the rounding of a constant
    if result.spec.encoder.standardize:
        return np.where(ranges > 0, feature_map.units, 0)
    if result.summary is None:
        return ranges / 2
    # Take the summary's features as normally distributed. It left the others out as less telling.
    stored, found = result.summary.features, 4 * ranges
    normal = ndtri(stored.percentiles.clip(0.5, 99.5) / 100)
    found[stored.columns] = ranges[stored.columns] / np.ptp(normal, axis=0).clip(0.25)
    return found


def _category(text: str) -> str:
    """Write a category, in quotes if it would run into the share that follows it."""
    return text if text[-1:].isalpha() else f"“{text}”"


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
