"""The findings of an audit, and how they are printed. The fields' names are a stored format."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from fairaa_dask.storage.codec import from_json, plain, to_json

MARGIN = 0.02
"""A difference in scores counts only when its whole 95% interval lies above this.

A smaller margin would report leaks too slight to matter, and a larger one would miss real ones.
"""

BALANCED_ACCURACY, R_SQUARED = "balanced accuracy", "R²"
_NAMED_GROUPS = 5
"""The printed audit names this many of the groups that it left out, to keep to one line."""

_LINE_WIDTH = 96


class Verdict(StrEnum):
    """The conclusion about one attribute, which is the first of these that applies."""

    TOO_FEW_ROWS = "too few rows to judge"
    MORE_THAN_X = "S reveals more than X did"
    LINEAR = "a linear reader recovers the attribute"
    NONLINEAR = "only a nonlinear reader recovers the attribute"
    NO_LEAK = "no leak found by these probes"

    @property
    def words(self) -> str:
        """The verdict as it is shown to people. The value is what is stored and compared."""
        return self.value.replace("reader", "classifier").replace("probes", "classifiers")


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
    """How well a linear model and a tree model predict the attribute from one matrix, S or X."""

    linear: Score
    trees: Score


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

    def lines(self) -> list[str]:
        """Return the findings as lines of text for a person."""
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
            named, rest = left_out[:_NAMED_GROUPS], left_out[_NAMED_GROUPS:]
            more = f" and {len(rest)} more" if rest else ""
            text.append(f"  not probed, for too few rows: {', '.join(map(repr, named))}{more}")
        return text


@dataclass(frozen=True, repr=False)
class Audit:
    """What probes could learn about the sensitive attributes from S, and from X."""

    explained_variance: float
    """The model's share of the variance, over all rows and not only the sample."""
    attributes: tuple[AttributeAudit, ...]
    advice: str | None
    """What to try next, or None if no leak was found."""
    seed: int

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
        return dict(plain({"verdict": self.verdict.value, "leak": self.leak, **to_json(self)}))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return from_json(cls, stored)

    def __repr__(self) -> str:
        text = [f"Audit of a model that explains {self.explained_variance:.2%} of the variance"]
        text += [f"  {line}" for each in self.attributes for line in each.lines()]
        return "\n".join(
            [
                *text,
                f"Verdict: {self.verdict.words}.",
                *textwrap.wrap(self.advice or "", _LINE_WIDTH),
            ]
        )

    def _repr_html_(self) -> str:
        from fairaa_dask.report.displays import audit_html

        return audit_html(self)
