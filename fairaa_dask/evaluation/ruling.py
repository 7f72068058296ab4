"""The answer to "is the attribute hidden?", for someone who must decide what may be done."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from fairaa_dask.fit.descriptions.numbers import share_text
from fairaa_dask.fit.result import FitResult
from fairaa_dask.inputs.encoder.wording import joined, shown
from fairaa_dask.records.audit import R_SQUARED, AttributeAudit, Score
from fairaa_dask.records.hiding import CLEAR_LEAK, Asked, Hiding, Reading
from fairaa_dask.records.leak import Leak

_SAME_VARIANCE = 1e-6
"""Two reads of the same rows agree on the explained variance to well within this."""


class Hidden(Enum):
    """How far an attribute is hidden: the tone of the mark, the answer, and what follows."""

    YES = (
        "good",
        "Yes, as far as tests can tell.",
        "This holds for mixtures and segments alone, and not beside other columns.",
    )
    BOUNDED = (
        "mixed",
        "Up to a stated limit.",
        "Decide whether that is low enough. It holds for mixtures and segments alone, and not "
        "beside other columns.",
    )
    PARTLY = ("mixed", "Not for everyone.", "Decide whether the exceptions matter for your use.")
    NEARLY = (
        "mixed",
        "Not entirely.",
        "So the mixtures tell a little. Decide whether that matters for your use.",
    )
    PERHAPS = (
        "mixed",
        "No leak was found, but the test was too small to rule one out.",
        "Have it repeated on more rows, which the fit has not seen, before you rely on it.",
    )
    UNKNOWN = (
        "unknown",
        "This is not known.",
        "Do not rely on it until it is tested on enough rows that the fit has not seen.",
    )
    NO = ("bad", "No.", "Do not use the mixtures or the segments where it must play no part.")

    def __init__(self, tone: str, answer: str, consequence: str) -> None:
        self.tone, self.answer, self.consequence = tone, answer, consequence


@dataclass(frozen=True)
class Ruling:
    """Whether some attributes are hidden, with the evidence in sentences."""

    question: str
    hidden: Hidden
    evidence: list[str]
    as_input: str = ""
    """That the model itself uses the attributes, if it does."""


_Finding = tuple[Hidden, list[str]]


@dataclass(frozen=True)
class _Guess:
    """How well a program guessed something from the mixtures of rows that it had not seen."""

    name: str
    score: Score
    chance: float
    on_X: Score | None
    of_a_value: bool
    """Whether the score is R², and not a balanced accuracy."""

    @property
    def hidden(self) -> Hidden:
        return by_interval(self.score, self.chance)

    def sentence(self, test: str) -> str:
        """Put it in words. `test` says which test it comes from."""
        value, low, high = (max(x, 0) for x in (self.score.value, self.score.low, self.score.high))
        likely = f"(likely range: {low:.1%} to {high:.1%})"
        result = f"Counting the groups equally, it was right {value:.1%} of the time {likely}."
        if self.of_a_value:
            result = f"It accounted for {value:.1%} of the differences between rows {likely}."
        data = f", and the original data give {max(self.on_X.value, 0):.1%}" if self.on_X else ""
        trace = self.hidden is Hidden.YES and self.score.low > self.chance
        return (
            f"In {test}, a program tried to tell {self.name} from the mixtures. {result} Blind "
            f"guessing gives {self.chance:.1%}{data}.{' So a trace may remain.' * trace}"
        )


def by_interval(score: Score, chance: float) -> Hidden:
    """Say what a score that is no clear leak shows, which depends on where its interval lies."""
    if score.high <= chance + CLEAR_LEAK:
        return Hidden.YES
    return Hidden.NEARLY if score.low > chance else Hidden.PERHAPS


def rulings(result: FitResult) -> list[Ruling]:
    """Rule on the fit's attributes together, and on each other one that an audit tested."""
    own = {each.name for each in result.attributes}
    audits, found = result.audit.attributes if result.audit else (), []
    if own:
        of_own = [x for x in audits if x.name in own]
        question = f"{'Are' if len(own) > 1 else 'Is'} {attribute_names(result)} hidden?"
        found.append(Ruling(question, *_of_the_fit(result, of_own), _as_input(result, of_own)))
    for each in (x for x in audits if x.name not in own):
        hidden, evidence = _of_audits(result, [each])
        evidence.append("The fit was not asked to hide it.")
        found.append(Ruling(f"Is {quoted(result, each.name)} hidden?", hidden, evidence))
    return found


def quoted(result: FitResult, name: str) -> str:
    """Quote an attribute as a person knows it: by its question, if a survey gave one."""
    return f"“{shown(result.provenance.codebook.label(name))[1:-1]}”"


def attribute_names(result: FitResult) -> str:
    """List the model's attributes as a phrase, such as “sex” and “age”."""
    names = [quoted(result, attribute.name) for attribute in result.attributes]
    if len(names) > 4:
        names = [*names[:3], f"{len(names) - 3} more attributes"]
    return joined(names, str)


def audited_other_rows(result: FitResult) -> bool:
    """Tell by its explained variance whether the audit had other rows or weights than the fit."""
    if not (audit := result.audit) or any(each.stated is not None for each in audit.attributes):
        return False
    return abs(audit.explained_variance - result.outcome.explained_variance_ratio) > _SAME_VARIANCE


def _of_the_fit(result: FitResult, audits: Sequence[AttributeAudit]) -> _Finding:
    """Weigh what the fit states of itself against the audit. A leak in either decides."""
    hidden, evidence = _of_audits(result, audits)
    # An audit of the fitted rows can show a leak, but its good scores add nothing to the fit's own.
    independent = hidden is not Hidden.UNKNOWN and audited_other_rows(result)
    if leak := result.leak:
        if any(_exceeds(_guess_of(result, each), leak) for each in audits if each.size):
            hidden, evidence = Hidden.NO, [*evidence, "The fit promised less.", *_of_bound(leak)]
        else:
            hidden, evidence = Hidden.BOUNDED, _of_bound(leak) + evidence * independent
    elif result.hiding and result.hiding.worst:
        own, stated = _of_hiding(result, result.hiding)
        if hidden is Hidden.NO and own is not Hidden.NO:
            evidence += stated
        elif independent and hidden is own is Hidden.YES:
            evidence.append("The fit's own test agrees.")
        else:
            settled = independent and (own is Hidden.PERHAPS or hidden is Hidden.NEARLY)
            hidden = hidden if settled and own in (Hidden.YES, Hidden.PERHAPS) else own
            evidence = stated + evidence * independent
    elif not result.fair:
        evidence.append("This is a plain fit, which does not try to hide it.")
    return hidden, evidence


def _as_input(result: FitResult, audits: Sequence[AttributeAudit]) -> str:
    """Say that like rows of different groups are treated differently, which a law may forbid."""
    if not result.needed_attributes:
        return ""
    text = f"The model needs each row's {attribute_names(result)} to work out its mixture"
    measured = [x.leading_changes for x in audits if x.leading_changes is not None]
    if len(measured) != 1 or len(result.attributes) != 1:
        return f"{text}."
    return f"{text}: in another group, {share_text(measured[0])} of the rows would change segment."


def _exceeds(guess: _Guess, leak: Leak) -> bool:
    """Tell whether a score is clearly more than the bound allows.

    If any two groups are told apart at 0.5 + b at most, a guess among all groups gets at most 2b
    of the way from chance to a perfect score. The bound says nothing of a value within its band.
    """
    advantage = (guess.score.low - guess.chance) / (1 - guess.chance)
    return guess.of_a_value or advantage > 2 * (leak.expected - 0.5)


def _of_bound(leak: Leak) -> list[str]:
    limit = (
        "When it tells two groups apart by the mixtures, the best possible program can be expected "
        f"to be right {leak.expected:.1%} of the time, counting the groups equally. Blind guessing "
        "gives 50%."
    )
    exception = f"This does not hold for {leak.names_left_out}, for too few rows."
    return [limit, exception] if leak.left_out else [limit]


def _of_hiding(result: FitResult, hiding: Hiding) -> _Finding:
    """Rule on what a fit measured of itself, on rows that were held out."""

    def guess_of(reading: Reading) -> _Guess:
        on_X = hiding.on_X.score if hiding.on_X and reading is hiding.worst else None
        name = quoted(result, reading.name)
        return _Guess(name, reading.score, reading.chance, on_X, reading.asked is Asked.VALUE)

    exceptions = list(_exceptions(hiding))
    if failures := [each for each in hiding.readings if each.leaks]:
        hidden, guess = Hidden.NO, guess_of(max(failures, key=lambda each: each.excess))
    else:
        guess = _gravest([guess_of(x) for x in hiding.readings if x.asked is Asked.GROUPS])
        hidden = Hidden.PARTLY if exceptions else guess.hidden
    return hidden, [guess.sentence("a test on rows that were set aside"), *exceptions]


def _exceptions(hiding: Hiding) -> Iterator[str]:
    """Name whom, or what use, the fit's own figure does not cover."""
    if small := [x.name for x in hiding.small_groups if x.reading is None or x.reading.leaks]:
        yield f"Groups that are too small to count as hidden include {', '.join(small)}."
    elif any(each.untested for each in hiding.readings):
        yield "Some groups were too small to be tested."
    if not hiding.crossings_covered:
        yield "Someone who knows one of these attributes of a row may be able to read another."
    if hiding.pooled and hiding.pooled.leaks:
        yield "Several rows of one person, taken together, give it away."
    if hiding.by_rows and hiding.by_rows.leaks:
        yield "This holds with the rows' weights. With every row counted once, it can be read."


def _of_audits(result: FitResult, audits: Sequence[AttributeAudit]) -> _Finding:
    """Rule on an audit's findings, of which the gravest decides."""
    test = f"an audit of {'other' if audited_other_rows(result) else 'these'} rows"
    if leaking := [each for each in audits if each.size]:
        guess = _guess_of(result, max(leaking, key=lambda each: each.advantage))
        worse = ["A plain fit gives less away."] * any(x.more_than_plain for x in leaking)
        return Hidden.NO, [guess.sentence(test), *worse]
    if not audits:
        return Hidden.UNKNOWN, ["This result holds no test of it."]
    if any(each.doubt or not each.on_S for each in audits):
        return Hidden.UNKNOWN, ["The test had too few rows that were new to the fit."]
    guess = _gravest([_guess_of(result, each) for each in audits])
    if any(each.groups_left_out for each in audits):
        return Hidden.PARTLY, [guess.sentence(test), "Some groups were too small to be tested."]
    return guess.hidden, [guess.sentence(test)]


def _gravest(guesses: Sequence[_Guess]) -> _Guess:
    """Choose a guess that beat chance, or else the one whose interval reaches farthest above it."""
    return max(guesses, key=lambda x: (x.hidden is Hidden.NEARLY, x.score.high - x.chance))


def _guess_of(result: FitResult, audit: AttributeAudit) -> _Guess:
    """Return the score that decides an attribute's audit."""
    if part := audit.deciding:
        name = quoted(result, part.name)
        return _Guess(name, part.score, part.chance, part.on_X, part.chance == 0)
    assert audit.on_S is not None
    assert audit.on_X is not None
    assert audit.chance is not None
    name, on_S, on_X = quoted(result, audit.name), audit.on_S.best, audit.on_X.best
    return _Guess(name, on_S, audit.chance, on_X, audit.measure == R_SQUARED)
