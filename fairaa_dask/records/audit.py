"""What an audit found, as a plain record. The fields' names are the stored format: keep them."""

import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from enum import StrEnum
from typing import Any, Self

from fairaa_dask.storage.codec import plain

MARGIN = 0.02
"""A difference counts when its whole 95% interval lies above this."""

BALANCED_ACCURACY, R_SQUARED = "balanced accuracy", "R²"


class Verdict(StrEnum):
    """For one attribute, the first of these that applies."""

    TOO_FEW_ROWS = "too few rows to judge"
    MORE_THAN_X = "S reveals more than X did"
    LINEAR = "a linear reader recovers the attribute"
    NONLINEAR = "only a nonlinear reader recovers the attribute"
    NO_LEAK = "no leak found by these probes"

    @property
    def words(self) -> str:
        """The verdict as it is shown to people. The value is what is stored and compared."""
        return self.value.replace("reader", "classifier")


LEAKS = (Verdict.MORE_THAN_X, Verdict.LINEAR, Verdict.NONLINEAR)


@dataclass(frozen=True)
class Score:
    """A held-out score with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


@dataclass(frozen=True)
class Probes:
    """How well each classifier tells the attribute from one matrix."""

    linear: Score
    trees: Score

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(Score(**stored["linear"]), Score(**stored["trees"]))


@dataclass(frozen=True)
class AttributeAudit:
    """The findings for one attribute. With too few rows, every score is None."""

    name: str
    verdict: Verdict
    measure: str
    """`BALANCED_ACCURACY` for groups, and `R_SQUARED` for a continuous attribute."""
    n_rows: int
    """The rows that were probed."""
    groups_left_out: tuple[str, ...] = ()
    """Those with too few rows to probe. The verdict says nothing about them."""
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

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        values = {field.name: stored.get(field.name) for field in fields(cls)}
        nested = {"on_S": Probes.from_json, "on_X": Probes.from_json}
        values |= {name: read(stored[name]) for name, read in nested.items() if stored[name]}
        values["excess"] = stored["excess"] and Score(**stored["excess"])
        values["verdict"] = Verdict(stored["verdict"])
        values["groups_left_out"] = tuple(stored["groups_left_out"])
        return cls(**values)  # type: ignore[arg-type]

    def lines(self) -> list[str]:
        text = [f"{self.name!r}: {self.verdict.words}"]
        if self.on_S and self.on_X:
            text += [
                f"  {self.measure} on {self.n_rows:,} held-out rows, with 95% intervals; "
                f"chance is {self.chance:.3f}",
                f"  {'':<8}{'from S':<28}from X",
                f"  {'linear':<8}{self.on_S.linear!s:<28}{self.on_X.linear}",
                f"  {'trees':<8}{self.on_S.trees!s:<28}{self.on_X.trees}",
            ]
        if self.logistic_accuracy is not None:
            text.append(
                f"  squared MMD {self.mmd:.4f}; logistic accuracy {self.logistic_accuracy:.3f} "
                f"(the largest group's share is {self.majority_share:.3f})"
            )
        if left_out := self.groups_left_out:
            more = f" and {len(left_out) - 5} more" if len(left_out) > 5 else ""
            text.append(
                f"  not probed, for too few rows: {', '.join(map(repr, left_out[:5]))}{more}"
            )
        return text


@dataclass(frozen=True, repr=False)
class Audit:
    """What probes could learn about the sensitive attributes from S, and from X."""

    explained_variance: float
    """Over all the rows that were given, not only the sample."""
    attributes: tuple[AttributeAudit, ...]
    advice: str | None
    """What to try, unless no leak was found."""
    seed: int

    @property
    def worst(self) -> AttributeAudit:
        """The attribute with the gravest verdict. Too few rows for one hides no leak of another."""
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
        return dict(plain({"verdict": self.verdict.value, "leak": self.leak, **asdict(self)}))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        attributes = tuple(map(AttributeAudit.from_json, stored["attributes"]))
        return cls(stored["explained_variance"], attributes, stored["advice"], stored["seed"])

    def __repr__(self) -> str:
        text = [f"Audit of a model that explains {self.explained_variance:.2%} of the variance"]
        text += [f"  {line}" for each in self.attributes for line in each.lines()]
        return "\n".join(
            [*text, f"Verdict: {self.verdict.words}.", *textwrap.wrap(self.advice or "", 96)]
        )

    def _repr_html_(self) -> str:
        from fairaa_dask.report.displays import audit_html

        return audit_html(self)
