"""Each archetype's segment in words: its size, and its rows' values beside the archetype's own."""

from dataclasses import dataclass, replace

import numpy as np

from fairaa_dask.fit.descriptions import Description, descriptions
from fairaa_dask.fit.descriptions.numbers import pair_texts, share_text
from fairaa_dask.fit.descriptions.variables import Trait, Variables
from fairaa_dask.fit.result import FitResult
from fairaa_dask.records.segments import Profile, Segments

_MOST_GROUPS = 6
"""With more groups, a segment's share of each would no longer fit on a line or two."""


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


def _of_rows(trait: Trait, k: int, profile: Profile | None, variables: Variables) -> Trait | None:
    """Return an archetype's trait with its segment's value in its place, if that is known."""
    if profile is None or trait.column not in profile.columns:
        return None
    j = int(np.searchsorted(profile.columns, trait.column))
    value, overall, shares = (
        profile.typical.item(k, j),
        profile.overall.item(j),
        profile.is_share[j],
    )
    if np.isnan(value):
        return None
    decimals = 0 if shares else variables.decimals(trait.column, value)
    own, of_all = pair_texts(value, overall, decimals, shares=shares)
    figures = {"value": value, "overall": overall, "value_text": own, "overall_text": of_all}
    label = trait.label if shares else f"median {trait.label}"
    return replace(trait, **figures, label=label, is_share=shares, logged=False)
