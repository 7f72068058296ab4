"""Each archetype in one line, which the terminal, the report, the plots and the notebook share.

A description needs no read of X or S, so a loaded result has the same one as a fresh fit.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairaa_dask.fit.descriptions.members import described_by_members, leading_members
from fairaa_dask.fit.descriptions.numbers import share_text
from fairaa_dask.fit.descriptions.variables import Trait, Variables
from fairaa_dask.fit.result import FitResult
from fairaa_dask.records.summary import Member

__all__ = ["Description", "Trait", "descriptions", "legend", "traits"]

_TRAITS = 4
"""A description starts from this many of the most unusual traits, which can be read at a glance."""
_CONTRASTS = 2
"""It gets up to this many more, to set it apart from archetypes that share those."""
_NOTABLE = 0.3
"""A trait with a smaller score is too near the overall value to be worth its words."""
_APART = 0.5
"""Scores that differ by this much set two archetypes apart. It is Cohen's medium effect."""
_ALIKE = 0.01
"""Scores that differ by less may read alike, so they get a further trait however many there are."""
_SAME = 1e-6
"""Scores that differ by less are equal but for rounding."""
_MORE_DIGITS = 2
"""Archetypes that read alike get up to this many more digits, before they are called alike."""


@dataclass(frozen=True)
class Description:
    """What an archetype is, in a line of text and as the traits that the line names."""

    text: str
    traits: tuple[Trait, ...]
    """They are empty if the text names the archetype's heaviest rows, as it does for a grid."""

    def __str__(self) -> str:
        return self.text


def descriptions(result: FitResult) -> tuple[Description, ...]:
    """Describe each archetype by what sets it apart from all rows and from the other archetypes."""
    variables = Variables(result)
    if described_by_members(result) and not result.spec.core.has_members:
        return (Description("no members, so only its map describes it", ()),) * len(result.usage)
    if described_by_members(result):
        found = [_of_members(members) for members in leading_members(result)]
    else:
        found = _of_traits(variables)
    latest: dict[str, int] = {}
    for k, each in enumerate(found):
        if (twin := latest.get(each.text)) is not None:
            same = np.abs(variables.scores[k] - variables.scores[twin]).max() < _SAME
            remark = f"{'the same' if same else 'much the same'} as {result.labels[twin]}"
            found[k] = Description(f"{each.text}; {remark}", each.traits)
        latest[each.text] = k
    return tuple(found)


def traits(
    result: FitResult, k: int, variables: Sequence[str] | None = None, *, most: int | None = None
) -> list[Trait]:
    """Return archetype k's trait in every variable, the most unusual first, or the first `most`.

    With `variables`, return the traits in those, in their order. An unknown name is an error.
    """
    known = Variables(result)
    if variables is None:
        return [known.trait(k, column) for column in known.ranked(k)[:most]]
    return [known.trait(k, known.column_for(k, block)) for block in known.find(variables)[:most]]


def legend(result: FitResult) -> str:
    """Say what the figures in brackets are, and give in full the labels that were cut."""
    if described_by_members(result):
        heaviest = "An archetype is a weighted mean of rows. These are the heaviest, with weights."
        return heaviest * result.spec.core.has_members
    mean = "weighted mean" if result.weighted else "mean"
    text = (
        f"“All” is the {mean} of the fitted rows{', without the outliers' * bool(result.outliers)}."
    )
    if result.provenance.one_hot:
        text += " A percentage after a label is the share of the rows described that have it."
    if result.log:
        text += " “Typical” is that mean taken on a log scale, where large values count for less."
    book = result.provenance.codebook
    found = descriptions(result) if book.variable_labels else ()
    cut = (x.variable for each in found for x in each.traits if book.is_cut(x.variable))
    return text + book.in_full([*cut, *(each.name for each in result.attributes)])


def _of_members(members: Sequence[Member]) -> Description:
    named = "; ".join(f"{each.label} ({share_text(each.weight)})" for each in members)
    return Description(f"led by {named}", ())


def _of_traits(variables: Variables) -> list[Description]:
    """Describe each archetype by its traits, with more digits where two would read alike."""
    columns = [_telling_columns(variables, k) for k in range(len(variables.scores))]

    def written(k: int, more_digits: int) -> Description:
        own = tuple(variables.trait(k, column, more_digits) for column in columns[k])
        return Description("; ".join(trait.text for trait in own), own)

    found = [written(k, 0) for k in range(len(columns))]
    for more_digits in range(1, _MORE_DIGITS + 1):
        for text, count in Counter(each.text for each in found).items():
            alike = [k for k, each in enumerate(found) if each.text == text] if count > 1 else []
            finer = {k: written(k, more_digits) for k in alike}
            if len({each.text for each in finer.values()}) > 1:
                found = [finer.get(k, each) for k, each in enumerate(found)]
    return found


def _telling_columns(variables: Variables, k: int) -> list[int]:
    """Choose archetype k's most unusual features, and then any that part it from a look-alike."""
    scores = variables.scores
    first, *others = variables.ranked(k)[:_TRAITS].tolist()
    chosen = [first, *(j for j in others if abs(scores[k, j]) >= _NOTABLE)]
    most = len(chosen) + _CONTRASTS

    def shown_distance(rivals: int | slice) -> np.ndarray:
        return np.abs(scores[rivals, chosen] - scores[k, chosen]).max(axis=-1)

    distances = shown_distance(slice(None))
    for rival in np.argsort(distances, kind="stable")[: np.sum(distances < _APART)].tolist():
        if (shown := shown_distance(rival)) < (_APART if len(chosen) < most else _ALIKE):
            differences = variables.contrasts(k, rival)
            if differences.max() > max(2 * shown, _SAME):
                chosen.append(int(differences.argmax()))
    return chosen
