"""Each archetype's segment in words: its size, and its rows' values beside the archetype's own."""

from dataclasses import dataclass, replace

import numpy as np

from fairaa_dask.fit.descriptions import Description, descriptions
from fairaa_dask.fit.descriptions.numbers import share_text
from fairaa_dask.fit.descriptions.variables import Trait, Variables
from fairaa_dask.fit.result import FitResult
from fairaa_dask.records.segments import Profile, Segments

_MOST_GROUPS = 6
"""With more groups, a segment's share of each would no longer fit on a line or two."""
_DISTINCTIONS = 4
"""So many traits can be read at a glance."""
_NOTABLE = 0.2
"""A smaller score sets a segment too little apart. It is Cohen's small effect."""
_COMMON = 0.2
"""A label that fewer of a segment's rows have does not describe them."""


@dataclass(frozen=True)
class SegmentDescription:
    """A segment's size, and what its rows are like."""

    archetype: Description
    size: str
    """Such as "1,237 rows, 3.8% of all rows"."""
    by_group: tuple[str, ...]
    """Such as "3.9% of sex=Female". There are none for a tiny segment or for many groups."""
    traits: tuple[Trait, ...]
    """Its medians and shares, and those of all rows, in the variables that describe its archetype.
    """


def size_text(segments: Segments, k: int) -> str:
    """Write segment k's head count and its share of the rows."""
    count, about = int(segments.rows[k]), "" if segments.counted else "about "
    share = f"{share_text(segments.shares[k], 1)} of all rows{' by weight' * segments.weighted}"
    return f"{about}{count:,} row{'s' * (count != 1)}, {share}"


def segment_descriptions(result: FitResult, segments: Segments) -> list[SegmentDescription]:
    """Describe each of a result's segments."""
    variables, book, found = Variables(result), result.provenance.codebook, []
    groups = segments.groups if len(segments.groups) <= _MOST_GROUPS else ()
    for k, archetype in enumerate(descriptions(result)):
        by_group = (
            f"{share_text(each.shares[k], 1)} of {book.label(each.attribute)}={each.label}"
            for each in groups
            if not np.isnan(each.shares[k])
        )
        traits = (_of_rows(trait, k, segments.profile, variables) for trait in archetype.traits)
        size, known = size_text(segments, k), tuple(filter(None, traits))
        found.append(SegmentDescription(archetype, size, tuple(by_group), known))
    return found


def distinctions(variables: Variables, profile: Profile, k: int) -> list[Trait]:
    """Return the few traits in which segment k's rows differ most from all rows.

    A categorical column gives one at most: a label that is commoner here, and not rare.
    """
    traits = filter(None, (segment_trait(variables, profile, k, j) for j in profile.columns))
    chosen: dict[str, Trait] = {}
    for trait in sorted(traits, key=lambda each: -abs(each.score)):
        is_label = len(variables.block_of(trait.column)) > 1
        telling = not is_label or (trait.score > 0 and trait.value >= _COMMON)
        if telling and abs(trait.score) >= _NOTABLE:
            chosen.setdefault(trait.variable, trait)
    return list(chosen.values())[:_DISTINCTIONS]


def segment_trait(variables: Variables, profile: Profile, k: int, column: int) -> Trait | None:
    """Return segment k's median or share in a feature, if that is known."""
    if column not in profile.columns:
        return None
    j = int(np.searchsorted(profile.columns, column))
    value, overall, share = profile.typical.item(k, j), profile.overall.item(j), profile.is_share[j]
    return None if np.isnan(value) else variables.trait_of_rows(column, value, overall, share=share)


def _of_rows(trait: Trait, k: int, profile: Profile | None, variables: Variables) -> Trait | None:
    """Return an archetype's trait with its segment's value in its place, if that is known."""
    own = segment_trait(variables, profile, k, trait.column) if profile else None
    return own if own is None or own.is_share else replace(own, label=f"median {own.label}")
