"""The archetypes and their segments, as `fairaa fit` and `fairaa name` print them."""

from fairaa_dask.fit.descriptions import descriptions, legend
from fairaa_dask.fit.descriptions.members import leading_members
from fairaa_dask.fit.descriptions.numbers import share_text
from fairaa_dask.fit.descriptions.segments import SegmentDescription, segment_descriptions
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.segments import segments_of
from fairaa_dask.records.audit import wrapped


def archetype_lines(result: FitResult) -> list[str]:
    """Return each archetype's name and share, its description and its segment, and the legend."""
    text, segments = [], segments_of(result)
    rows = leading_members(result) if result.has_real_rows else None
    described = segment_descriptions(result, segments) if segments else []
    for k, archetype in enumerate(descriptions(result)):
        real = f" is a real row: {rows[k][0].label}" if rows else ""
        text.append(f"  {result.labels[k]} ({share_text(result.usage[k])} of the mixtures){real}")
        text += [f"    {archetype.text}", *(_segment_lines(described[k]) if described else ())]
    told = f"{legend(result)} {segments.sentence() if segments else ''}"
    return [*text, *(f"  {line}" for line in wrapped(told))]


def _segment_lines(segment: SegmentDescription) -> list[str]:
    by_group = f" ({', '.join(segment.by_group)})" * bool(segment.by_group)
    typical = "; ".join(trait.text for trait in segment.traits)
    return [f"    Segment: {segment.size}{by_group}", *[f"    Its rows: {typical}"] * bool(typical)]
