"""What an audit finds for an outcome, and how it is printed. The names are a stored format."""

import math
from dataclasses import dataclass, field

from fairaa_dask.records.audit.scores import R_SQUARED, SOURCES, Score, score_table, some, wrapped

FOUR_FIFTHS = 0.8
"""The least ratio of two groups' selection rates that the four-fifths rule accepts."""
_MOST_RATES = 12
"""Of more groups than this, the table gives the ratio alone. The record holds every rate."""


@dataclass(frozen=True)
class Disparity:
    """How differently a prediction treats the groups of one attribute, with 95% intervals.

    A gap is the largest difference between two groups. All but `parity_gap` are for an outcome of
    two classes, when the rows that are likeliest to be positive are selected.
    """

    parity_gap: Score
    """The gap in how often a class is predicted, or in the mean prediction, in the outcome's
    standard deviations."""
    selection_rates: dict[str, Score] = field(default_factory=dict)
    """By group, the share that is selected."""
    selection_ratio: Score | None = None
    """The lowest of those rates divided by the highest."""
    true_positive_gap: Score | None = None
    """The gap in the share of the positive rows that is selected, if two groups have any."""
    false_positive_gap: Score | None = None
    """The same for the other rows."""

    @property
    def four_fifths(self) -> str | None:
        """Whether the four-fifths rule is "met" or "missed", or "unsure" within the interval."""
        if (ratio := self.selection_ratio) is None:
            return None
        if ratio.low < FOUR_FIFTHS <= ratio.high:
            return "unsure"
        return "met" if ratio.low >= FOUR_FIFTHS else "missed"


@dataclass(frozen=True)
class Prediction:
    """How well, and how evenly, one kind of model predicts the outcome from one matrix."""

    model: str
    """Either "linear" or "trees"."""
    score: Score
    """The accuracy, or R² for a continuous outcome."""
    parity_gaps: dict[str, float]
    """By attribute, the value of `Disparity.parity_gap`."""
    auc: Score | None = None
    """The area under the ROC curve. With more than two classes, its mean over each against the
    rest. A continuous outcome has none, nor has an audit that an early release stored."""
    disparities: dict[str, Disparity] = field(default_factory=dict)
    """By attribute."""

    @property
    def usefulness(self) -> Score:
        """The AUC if there is one, and otherwise `score`."""
        return self.auc or self.score


@dataclass(frozen=True)
class OutcomeAudit:
    """The findings for a column that is to be predicted. With too few rows there are none."""

    name: str
    measure: str
    """`ACCURACY` for classes, and `R_SQUARED` for a continuous outcome."""
    n_rows: int
    classes_left_out: tuple[str, ...] = ()
    chance: float | None = None
    """The score of always guessing the commonest class, or the mean."""
    parity_gaps: dict[str, float] = field(default_factory=dict)
    """Those of the outcome itself."""
    on_X: tuple[Prediction, ...] = ()
    on_plain: tuple[Prediction, ...] = ()
    on_S: tuple[Prediction, ...] = ()
    positive: str | None = None
    """Of two classes, the one for which rows are selected."""
    top: float | None = None
    """The share of the rows that is selected."""

    @property
    def best(self) -> tuple[Prediction, ...]:
        """The more useful model on X, on the plain fit's S and on this fit's, which are shown."""
        sources = filter(None, (self.on_X, self.on_plain, self.on_S))
        return tuple(max(each, key=lambda x: x.usefulness.value) for each in sources)

    def table(self) -> dict[str, list[str]]:
        """Return the figures by the name of their row, with a column for each of `SOURCES`."""
        columns = [self._column(each) for each in self.best]
        names = dict.fromkeys(name for column in columns for name in column)
        return {name: [_text(column.get(name)) for column in columns] for name in names}

    def _column(self, found: Prediction) -> dict[str, Score | str | None]:
        column: dict[str, Score | str | None] = {"better model": found.model}
        column[self._usefulness] = found.usefulness
        for name, gap in found.parity_gaps.items():
            own = found.disparities.get(name)
            if own is None or self.positive is None:
                column[f"{self._gap} by {name!r}"] = own.parity_gap if own else f"{gap:.3f}"
                continue
            column[f"selection ratio by {name!r}"] = own.selection_ratio
            column[f"  four-fifths rule by {name!r}"] = own.four_fifths
            if len(rates := own.selection_rates) <= _MOST_RATES:
                column |= {f"  selected of {name} {x!r}": rate for x, rate in rates.items()}
            column[f"true positive gap by {name!r}"] = own.true_positive_gap
            column[f"false positive gap by {name!r}"] = own.false_positive_gap
        return column

    @property
    def _usefulness(self) -> str:
        return "AUC" if self.on_S[0].auc else self.measure

    @property
    def _gap(self) -> str:
        return "gap in mean prediction" if self.measure == R_SQUARED else "parity gap"

    def sentence(self) -> str:
        """Say what is gained in fairness, and lost in usefulness, by using S in place of X."""
        if not self.on_S:
            return ""
        on_X, _, on_S = self.best
        fairness = []
        for name, after in on_S.disparities.items():
            before = on_X.disparities[name]
            ratios = before.selection_ratio, after.selection_ratio
            if not (ratios[0] and ratios[1]):
                gaps = before.parity_gap, after.parity_gap
                fairness.append(_change(f"the {self._gap} by {name!r}", *gaps))
                continue
            fairness.append(_change(f"the selection ratio by {name!r}", ratios[0], ratios[1]))
            # Equal selection rates have their price in error rates, where the outcome is unequal.
            errors = {
                "true": (before.true_positive_gap, after.true_positive_gap),
                "false": (before.false_positive_gap, after.false_positive_gap),
            }
            fairness += [
                _change(f"the {kind} positive gap by {name!r}", first, second)
                for kind, (first, second) in errors.items()
                if first and second and _differ(first, second)
            ]
        usefulness = _change(f"the {self._usefulness}", on_X.usefulness, on_S.usefulness)
        changes = f"{', '.join(fairness)}, and {usefulness}" if fairness else usefulness
        return (
            f"Predicting {self.name!r} from this fit's mixtures, and not from the data, {changes}."
        )

    def legend(self) -> str:
        """Say what the figures of `table` mean, or why there are none."""
        if not self.on_S:
            return "There are too few rows, or too few values, to predict it."
        chance = "0.5" if self.on_S[0].auc else f"{self.chance:.3g}"
        text = (
            f"Measured on {self.n_rows:,} held-out rows, with 95% intervals. A constant guess has "
            f"an {self._usefulness} of {chance}. "
        )
        meaning = "how often a class is predicted"
        if self.positive is not None and self.top is not None:
            meaning = (
                f"the share selected of the rows that are {self.positive!r} (true positive), or "
                "are not (false positive)"
            )
            text += (
                f"The {100 * self.top:g}% of the rows that are likeliest to be {self.positive!r} "
                "are selected; `top` and `positive` change that. The selection ratio divides the "
                "lowest group's rate by the highest, so 1 is even, and the four-fifths rule asks "
                f"for {FOUR_FIFTHS}. "
            )
        elif self.measure == R_SQUARED:
            meaning = "the mean prediction, in the outcome's standard deviations"
        text += (
            f"A gap is the largest difference between two groups in {meaning}. Chance alone makes "
            "small groups look unequal."
        )
        if gaps := [f"{gap:.3f} by {name!r}" for name, gap in self.parity_gaps.items()]:
            text += f" The gap in the outcome itself is {' and '.join(gaps)}."
        if self.classes_left_out:
            text += f" Left out, for too few rows: {some([*map(repr, self.classes_left_out)])}."
        return text

    def lines(self) -> list[str]:
        """Return the findings as lines of text for a person."""
        table = score_table(SOURCES, self.table()) if self.on_S else []
        title = f"Predicting the outcome {self.name!r}"
        return [title, *wrapped(self.sentence(), "  "), *table, *wrapped(self.legend(), "  ")]


def _text(entry: Score | str | None) -> str:
    if isinstance(entry, Score):
        return f"{entry.value:z.3f} ({entry.low:z.2f} to {entry.high:z.2f})"
    return entry or "-"


def _differ(first: Score, second: Score) -> bool:
    """Tell whether two scores lie farther apart than their intervals allow by chance."""
    low, high = sorted((first, second), key=lambda score: score.value)
    return high.value - low.value > math.hypot(low.high - low.value, high.value - high.low)


def _change(subject: str, before: Score, after: Score) -> str:
    """Say as a predicate how a figure changes."""
    values = f"from {before.value:z.2f} to {after.value:z.2f}"
    if not _differ(before, after):
        return f"makes no clear change in {subject} ({values})"
    return f"{'raises' if after.value > before.value else 'lowers'} {subject} {values}"
