"""The findings of an audit, and how they are printed. The fields' names are a stored format."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from fairaa_dask.notebooks import html_of
from fairaa_dask.records.audit.outcome import Disparity, OutcomeAudit, Prediction
from fairaa_dask.records.audit.scores import (
    ACCURACY,
    BALANCED_ACCURACY,
    R_SQUARED,
    SOURCES,
    Score,
    aligned,
    score_table,
    some,
    wrapped,
)
from fairaa_dask.storage.codec import from_json, plain, to_json

__all__ = [
    "ACCURACY",
    "BALANCED_ACCURACY",
    "R_SQUARED",
    "SOURCES",
    "Disparity",
    "OutcomeAudit",
    "Prediction",
    "Score",
    "aligned",
    "wrapped",
]

MARGIN = 0.02
"""A difference in scores counts only when its whole 95% interval lies above this.

A smaller margin would report leaks too slight to matter, and a larger one would miss real ones.
"""

_SIZES = {"large": 0.5, "moderate": 0.2, "small": -float("inf")}
"""The words for a leak, each from this share of the way from chance to a perfect score.

For two groups, a leak is moderate from a balanced accuracy of 0.60, and large from 0.75.
"""

INCONCLUSIVE = "inconclusive, with a score below chance"
UNCHECKED = "inconclusive, on the rows that the fit learnt from"

_DERIVED = ("size", "more_than_plain", "below_chance", "finding")
"""The properties of an attribute's findings that JSON holds beside the fields."""


class Verdict(StrEnum):
    """The conclusion about one attribute, which is the first of these that applies."""

    TOO_FEW_ROWS = "too few rows to judge"
    MORE_THAN_X = "S reveals more than X did"
    LINEAR = "a linear reader recovers the attribute"
    NONLINEAR = "only a nonlinear reader recovers the attribute"
    PART = "a band or a tail of the attribute stands out"
    HELD_OUT = "the fit's own test on held-out rows recovers the attribute"
    NO_LEAK = "no leak found by these probes"

    @property
    def words(self) -> str:
        """The verdict as it is shown to people. The value is what is stored and compared."""
        return self.value.replace("reader", "classifier").replace("probes", "classifiers")


_OF_S = (Verdict.MORE_THAN_X, Verdict.LINEAR, Verdict.NONLINEAR)
"""The leaks that the two classifiers' scores for the attribute itself show."""
LEAKS = (*_OF_S, Verdict.PART, Verdict.HELD_OUT)


@dataclass(frozen=True)
class Probes:
    """How well a linear model and a tree model predict the attribute from one matrix, S or X."""

    linear: Score
    trees: Score

    @property
    def best(self) -> Score:
        return max(self.linear, self.trees, key=lambda score: score.value)


@dataclass(frozen=True)
class Aspect:
    """The better classifier's score on S for one question about an attribute, such as its band."""

    name: str
    score: Score
    chance: float
    leaks: bool
    on_X: Score | None = None

    @property
    def advantage(self) -> float:
        """How far the score gets from chance to a perfect one, as a share."""
        return (self.score.value - self.chance) / (1 - self.chance)

    def __str__(self) -> str:
        beside = f", against {self.on_X.value:.2f} from X" if self.on_X else ""
        return (
            f"{self.score.value:.2f} ({self.score.low:.2f} to {self.score.high:.2f}) for "
            f"{self.name}{beside}; chance is {self.chance:.2f}"
        )


@dataclass(frozen=True)
class TellingFeature:
    """A feature that alone recovers the attribute, with the held-out score that it gives."""

    name: str
    score: Score


@dataclass(frozen=True)
class GroupVariance:
    """The share of a group's squared distance from the overall mean that a model explains."""

    group: str
    explained_variance: float
    plain: float
    """The same share under the plain fit."""


@dataclass(frozen=True)
class AttributeAudit:
    """The findings for one attribute. With too few rows, every score is None."""

    name: str
    verdict: Verdict
    measure: str
    """`BALANCED_ACCURACY` for groups, and `R_SQUARED` for a continuous attribute."""
    n_rows: int
    """The number of rows that were probed."""
    groups_left_out: tuple[str, ...] = ()
    """The groups with too few rows to probe. The verdict says nothing about them."""
    chance: float | None = None
    on_S: Probes | None = None
    on_X: Probes | None = None
    excess: Score | None = None
    """The better probe on S, less the better probe on X."""
    mmd: float | None = None
    """The paper's squared MMD between the groups' rows of S, as a mean over pairs of groups."""
    logistic_accuracy: float | None = None
    """The paper's plain accuracy of logistic regression on S, on a 70/30 split."""
    majority_share: float | None = None
    """What `logistic_accuracy` is for a classifier that always names the largest group."""
    on_plain: Probes | None = None
    """The scores on a plain fit's S. An audit that an early release stored has none."""
    excess_over_plain: Score | None = None
    """The better probe on S, less the better probe on the plain fit's S."""
    by_group: tuple[GroupVariance, ...] = ()
    leading_changes: float | None = None
    """The share of rows whose leading archetype changes when only their group is changed."""
    telling_features: tuple[TellingFeature, ...] = ()
    bands: tuple[str, ...] = ()
    """The names of a continuous attribute's bands, by which parity gaps go too."""
    parts: tuple[Aspect, ...] = ()
    """The balanced accuracies for its bands and its two tails."""
    margin: float = MARGIN
    """How far above chance a whole interval must lie to be a leak. A fit that hides the attribute
    is held to its own aim."""
    stated: tuple[Aspect, ...] | None = None
    """If the fit learnt to hide the attribute on these very rows, what it read on held-out ones.

    It is empty if the fit had too few rows for that.
    """

    @property
    def compared(self) -> dict[str, Probes]:
        """The scores on X, on the plain fit and on this fit, by their headings."""
        found = zip(SOURCES, (self.on_X, self.on_plain, self.on_S), strict=True)
        return {source: probes for source, probes in found if probes}

    @property
    def deciding(self) -> Aspect | None:
        """The largest leak among `parts` and `stated`, unless `on_S` shows a larger one."""
        leaks = (each for each in (*self.parts, *(self.stated or ())) if each.leaks)
        largest = max(leaks, key=lambda each: each.advantage, default=None)
        if largest and self.verdict in _OF_S and largest.advantage <= self._advantage_on_S:
            return None
        return largest

    @property
    def advantage(self) -> float:
        """How far the most telling score gets from chance to a perfect one, as a share."""
        return self.deciding.advantage if self.deciding else self._advantage_on_S

    @property
    def _advantage_on_S(self) -> float:
        if self.on_S is None or self.chance is None:
            return 0.0
        return (self.on_S.best.value - self.chance) / (1 - self.chance)

    @property
    def size(self) -> str | None:
        """The leak as "small", "moderate" or "large", or None if none was found."""
        sizes = (word for word, least in _SIZES.items() if self.advantage >= least)
        return next(sizes) if self.verdict in LEAKS else None

    @property
    def more_than_plain(self) -> bool:
        """Whether this fit leaks, and clearly more than the plain fit does."""
        excess = self.excess_over_plain
        return bool(self.verdict in _OF_S and excess and excess.low > 0)

    @property
    def below_chance(self) -> bool:
        """Whether a classifier's whole interval on S lies below chance."""
        if self.on_S is None or self.chance is None:
            return False
        return bool(
            lies_below(self.chance, self.measure, self.on_S.linear.high, self.on_S.trees.high)
        )

    @property
    def doubt(self) -> str | None:
        """Why these scores cannot show that there is no leak, if they cannot."""
        if self.stated is not None:  # a score below chance is then expected, and settles nothing
            return None if self.stated else UNCHECKED
        return INCONCLUSIVE if self.below_chance else None

    @property
    def finding(self) -> str:
        """The result in a few words, such as "a large leak"."""
        if self.on_S is None:
            return self.verdict.words
        if self.size:
            return f"a {self.size} leak"
        scores = [(x.score, x.chance) for x in (*self.parts, *(self.stated or ()))]
        scores.append((self.on_S.best, self.chance or 0.0))
        trace = any(score.low > chance + MARGIN for score, chance in scores)
        beyond = f" beyond the {self.margin:g} over chance that the fit allows" * trace
        return self.doubt or f"no leak found{beyond}"

    @property
    def comparison(self) -> str:
        """The better probe's score on each of the three matrices, as a phrase."""
        if not (self.on_S and self.on_X):
            return ""
        if self.deciding:
            whose = " (in the fit's own test)" * (self.deciding not in self.parts)
            return f"{self.deciding}{whose}"
        plain = f"{self.on_plain.best.value:.2f} from a plain fit and " if self.on_plain else ""
        return (
            f"{self.on_S.best.value:z.2f} from this fit, against {plain}"
            f"{self.on_X.best.value:.2f} from X; chance is {self.chance:.2f}"
        )

    def cautions(self) -> list[str]:
        """Return the sentences that a reader of the scores must not miss."""
        text = []
        if self.more_than_plain and self.on_S and self.on_plain:
            text.append(
                f"This fair fit leaks more of {self.name!r} than a plain fit does: "
                f"{self.on_S.best.value:.2f} against {self.on_plain.best.value:.2f}."
            )
        if self.doubt == UNCHECKED and self.on_S and not self.size:
            text.append(
                f"The fit learnt to hide {self.name!r} on these very rows, and had too few to test "
                "that on others. Only an audit of rows that it never saw can show a leak."
            )
        if self.doubt == INCONCLUSIVE and self.on_S and not self.size:
            lowest = min(self.on_S.linear.value, self.on_S.trees.value)
            text.append(
                f"A score of {lowest:.2f} for {self.name!r} is below chance, which is no extra "
                "safety. It is usual on the rows of a fair fit: their groups were balanced, so a "
                "pattern in some of them is reversed in the rest. An audit of rows that the fit "
                "never saw would not show it."
            )
        return text

    def details(self) -> list[str]:
        """Return the findings beside the scores, as sentences."""
        text = []
        if self.stated and not self.size:
            below = ", even to below chance" * self.below_chance
            text.append(
                f"The fit learnt to hide it on these rows, which can lower their scores{below}. "
                "Quote the fit's own figure, which is of rows that were held out from that."
            )
        if self.bands:
            text.append(f"Its bands are: {'; '.join(self.bands)}.")
        text += [f"The balanced accuracy is {part}." for part in self.parts]
        text += self.effects()
        if self.telling_features:
            scores = [f"{each.name!r} {each.score.value:.2f}" for each in self.telling_features]
            text.append(f"Features that give it away, each by itself: {', '.join(scores)}.")
        return text

    def effects(self) -> list[str]:
        """Say what the fit does to each group and to single rows, whether or not it leaks."""
        text = []
        if self.by_group:
            shares = [
                f"{each.group!r} {each.explained_variance:.1%} (plain {each.plain:.1%})"
                for each in sorted(self.by_group, key=lambda each: each.explained_variance)
            ]
            text.append(f"Explained variance by group, lowest first: {some(shares)}.")
        if self.leading_changes is not None:
            text.append(
                "Changing only a row's group changes its leading archetype in "
                f"{self.leading_changes:.1%} of the rows."
            )
        return text

    def lines(self) -> list[str]:
        """Return the findings as lines of text for a person, the size of the leak first."""
        text = [f"{self.name!r}: {self.verdict.words}"]
        if probes := list(self.compared.values()):
            scores = {"linear": [x.linear for x in probes], "trees": [x.trees for x in probes]}
            text = [
                f"{self.name!r}: {self.finding}",
                f"  {self.comparison}",
                f"  {self.measure} on {self.n_rows:,} held-out rows, with 95% intervals:",
                *score_table(list(self.compared), scores),
                f"  verdict for {text[0]}",
            ]
        text += [line for x in (*self.cautions(), *self.details()) for line in wrapped(x, "  ")]
        if self.logistic_accuracy is not None:
            text.append(
                f"  squared MMD {self.mmd:.4f}; logistic accuracy {self.logistic_accuracy:.3f} "
                f"(the largest group's share is {self.majority_share:.3f})"
            )
        if left_out := self.groups_left_out:
            text.append(f"  not probed, for too few rows: {some([*map(repr, left_out)])}")
        return text


@dataclass(frozen=True, repr=False)
class Audit:
    """What probes could learn about the attributes from X, from a plain fit and from this one."""

    explained_variance: float
    """The model's share of the variance, over all rows and not only the sample."""
    attributes: tuple[AttributeAudit, ...]
    advice: str | None
    """What to try next, or None if no leak was found."""
    seed: int
    outcome: OutcomeAudit | None = None
    command: str | None = None
    """The command line, if `fairaa audit` made this."""

    @property
    def largest(self) -> AttributeAudit:
        """The attribute with the largest leak or, if none leaks, the one to be least sure of."""
        if self.leak:
            leaking = (each for each in self.attributes if each.verdict in LEAKS)
            return max(leaking, key=lambda each: each.advantage)
        doubtful = (each for each in self.attributes if each.doubt or not each.on_S)
        return next(doubtful, self.worst)

    @property
    def worst(self) -> AttributeAudit:
        """The attribute with the gravest verdict. Any leak is graver than too few rows."""
        order = (*LEAKS, Verdict.TOO_FEW_ROWS, Verdict.NO_LEAK)
        return min(self.attributes, key=lambda each: order.index(each.verdict))

    @property
    def verdict(self) -> Verdict:
        return self.worst.verdict

    @property
    def leak(self) -> bool:
        """Whether a probe recovered an attribute from S."""
        return self.verdict in LEAKS

    def to_json(self) -> dict[str, Any]:
        """Return the audit as strict JSON, with its overall `verdict` and `leak`."""
        stored = {"verdict": self.verdict.value, "leak": self.leak, **to_json(self)}
        for record, each in zip(stored["attributes"], self.attributes, strict=True):
            record |= {x: getattr(each, x) for x in _DERIVED}
        if self.outcome:
            stored["outcome"]["sentence"] = self.outcome.sentence()
        return dict(plain(stored))

    def lines(self) -> list[str]:
        """Return the findings for each attribute and for the outcome, as lines of text."""
        return [x for each in (*self.attributes, self.outcome) if each for x in each.lines()]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return from_json(cls, stored)

    def __repr__(self) -> str:
        text = [f"Audit of a model that explains {self.explained_variance:.2%} of the variance"]
        text += [f"  {line}" for line in self.lines()]
        return "\n".join(
            [
                *text,
                f"Verdict: {self.verdict.words}.",
                *wrapped(self.advice or ""),
            ]
        )

    def _repr_html_(self) -> str:
        return html_of(self)


def lies_below(chance: Any, measure: Any, linear_high: Any, trees_high: Any) -> Any:
    """Tell whether either interval ends below chance, for numbers or for a sweep's arrays.

    A regressor that overfits has a negative R² on any rows, so that does not count.
    """
    return ((linear_high < chance) | (trees_high < chance)) & (measure != R_SQUARED)
