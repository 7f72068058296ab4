"""The archetypes, their segments and whom they cover, as the commands print them."""

import pandas as pd

from fairaa_dask.fit.descriptions import descriptions, legend
from fairaa_dask.fit.descriptions.members import leading_members
from fairaa_dask.fit.descriptions.numbers import share_text
from fairaa_dask.fit.descriptions.segments import SegmentDescription, segment_descriptions
from fairaa_dask.fit.result import FitResult
from fairaa_dask.fit.segments import segments_of
from fairaa_dask.records.accommodation import ALL_MEASURES
from fairaa_dask.records.audit import wrapped

_MEASURES = 10
_GROUPS = 4
"""The most measures and groups whose coverage is printed. The export has all."""


def archetype_lines(result: FitResult) -> list[str]:
    """Return each archetype's name and share, its description and its segment, and the legend."""
    text, segments = [], segments_of(result)
    rows = leading_members(result) if result.has_real_rows else None
    described = segment_descriptions(result, segments) if segments else []
    for k, archetype in enumerate(descriptions(result)):
        real = f" is a real row: {rows[k][0].label}" if rows else ""
        text.append(f"  {result.labels[k]} ({share_text(result.usage[k])} of the mixtures){real}")
        text += [f"    {archetype.text}", *(_segment_lines(described[k]) if described else ())]
    medians = " Beside a median, “all” is the median too." * any(x.traits for x in described)
    told = f"{legend(result)}{medians} {segments.sentence() if segments else ''}"
    return [*text, *(f"  {line}" for line in wrapped(told))]


def coverage_lines(result: FitResult) -> list[str]:
    """Return, if the fit had `accommodate`, a table of whom the archetypes cover in each group."""
    if (found := result.accommodation) is None:
        return []
    everyone, *groups = found.groups
    shown = found.least_covered(_MEASURES)
    measures = [result.provenance.codebook.label(found.measures[j]) for j in shown]
    heads, text = result.names or range(len(found.values)), [*wrapped(found.sentence()), ""]
    for group in groups if 0 < len(groups) <= _GROUPS else [everyone]:
        rows = [
            [group.covered_text(j), *(group.percentile_text(k, j) for k in range(len(heads)))]
            for j in shown
        ]
        rows.append([f"{group.jointly:.1%}", *[""] * len(heads)])
        columns = pd.Index(["covered", *heads], name=group.label)
        table = pd.DataFrame(rows, [*measures, ALL_MEASURES], columns).to_string(col_space=6)
        text += [*(f"  {line.rstrip()}" for line in table.splitlines()), ""]
    return [*text, *wrapped(found.legend(shown), "  "), ""]


def _segment_lines(segment: SegmentDescription) -> list[str]:
    by_group = f" ({', '.join(segment.by_group)})" * bool(segment.by_group)
    typical = "; ".join(trait.text for trait in segment.traits)
    return [f"    Segment: {segment.size}{by_group}", *[f"    Its rows: {typical}"] * bool(typical)]
