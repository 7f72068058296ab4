"""Deciding what the value labels of a Stata or SPSS variable mean.

A labelled variable keeps its codes where an option or a model takes it as a number, and where it
holds answers on a scale. Otherwise it has its labels. Among codes that are kept, those that stand
for no answer, such as 99 for "refused", are gaps.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairaa_dask.errors import InputError, option
from fairaa_dask.inputs.encoder.entries import Entries, Spelling, flags
from fairaa_dask.inputs.encoder.metadata import ColumnMetadata
from fairaa_dask.inputs.encoder.wording import listed, shown
from fairaa_dask.inputs.tables.source import Roles, TableFile, as_text
from fairaa_dask.inputs.tables.text.rows import are_numbers

_TIME_FORMAT = re.compile(
    r"%-?(t[cCdwmqhb]|d)|[AEJS]?DATE|[DM]?TIME|QYR|MOYR|WKYR|YMDHMS"
    r"|YYMM|MMDDYY|DDMMYY|MMYY|MONYY|YYMON|YYQ|WEEKDATE|WORDDATE|JULIAN|HHMM|TOD|(IS|[BE])8601"
)
"""The display formats of Stata, SPSS and SAS for a number that stands for a date or a time."""
_NO_ANSWER = re.compile(
    r"\W*(refus(ed|al)|(don.?t|do not) know|dk|no (answer|response)|not (applicable|asked|stated)"
    r"|inapplicable|missing|prefer not to \w+)(\W*$|\s*[/,(])",
    re.I,
)
_USUAL_CODE = re.compile(r"7+|8+|9+|66+|9+[5-8]")
"""The numbers that surveys give to a missing answer, where they lie above the other values."""
_FEWEST_SHARING = 3
"""Two variables often share nominal labels, as a mother's and a father's country do."""
_LONGEST_SCALE = 11


def scales_among(variables: Mapping[str, ColumnMetadata]) -> set[str]:
    """Return the labelled variables that hold answers on a scale.

    The file marks them ordinal or scale, or it does not say and several share a run of labels.
    """
    sharing, marked = defaultdict(list), set()
    for name, about in variables.items():
        labels = {x: label for x, label in about.value_labels.items() if not isinstance(x, str)}
        if labels and about.measure in ("ordinal", "scale"):
            marked.add(name)
        answers = sorted(labels.keys() - no_answer_codes(labels, ()))
        is_run = all(b - a == 1 for a, b in pairwise(answers))
        if about.measure != "nominal" and is_run and 1 < len(answers) <= _LONGEST_SCALE:
            sharing[tuple((code, labels[code]) for code in answers)].append(name)
    return marked.union(*(names for names in sharing.values() if len(names) >= _FEWEST_SHARING))


def no_answer_codes(labels: Mapping[float, str], plain: Collection[float]) -> set[float]:
    """Return the labelled codes that stand for no answer, by their label or by lying apart.

    `plain` has the lowest and the highest of the variable's values without a label, if it has any.
    """
    gaps = {code for code, label in labels.items() if _NO_ANSWER.match(label)}
    values = sorted({*labels, *plain} - gaps)
    # "99 or more" is a number, and so is the 9 of a scale that has labels at its ends only.
    suspects = {x for x, label in labels.items() if f"{abs(x):g}" not in label}
    has_ends = bool(plain) and any(0 <= code <= min(plain) for code in labels.keys() - gaps)
    high = {x for x in suspects if _USUAL_CODE.fullmatch(f"{x:.0f}") and (x > 9 or not has_ends)}
    for place in range(2 if not plain else 1, len(values)):
        rest = [value for value in values[:place] if value >= 0]
        step = 1 if plain else max(np.diff(rest), default=np.inf)
        if high >= set(values[place:]) and values[place] - values[place - 1] > step:
            gaps, values = gaps | set(values[place:]), values[:place]
            break
    negative = [value for value in values if value < 0]
    if len(negative) < len(values) and values != [-value for value in reversed(values)]:
        # Negative codes are answers if they run on to 0, or mirror the scale's other end.
        while negative and (negative[-1] + 1 in values or -negative[-1] == values[-1]):
            negative.pop()
        if suspects >= set(negative):
            gaps |= set(negative)
    return gaps


class LabelledVariable:
    """One variable: how its values are spelled, and which of them have occurred."""

    def __init__(
        self,
        name: str,
        meta: Any,
        about: ColumnMetadata,
        roles: Roles,
        spelling: Spelling,
        is_scale: bool,
    ) -> None:
        self.name, self.spelling = name, spelling.in_column(name)
        self.infers = roles.may_infer(name)
        self.is_single = meta.readstat_variable_types[name] == "float"
        self.is_text = meta.readstat_variable_types[name] == "string"
        self.time_format = _TIME_FORMAT.match(meta.original_variable_types[name] or "")
        self.labels = self._distinct(about.value_labels)
        self.is_named = roles.names(name)
        may_guess = self.infers and not (self.is_named or self.is_text)
        self.is_scale = may_guess and is_scale
        is_amount = may_guess and all(
            code.startswith("-") or _USUAL_CODE.fullmatch(code) or _NO_ANSWER.match(label)
            for code, label in self.labels.items()
        )
        self.keeps_codes = roles.is_number(name) or self.is_scale or is_amount
        self.occurred: set[str] = set()
        """The labelled codes among the values."""
        self.plain: set[float] = set()
        """Values without a label, among which are the lowest and the highest."""

    def _distinct(self, given: Mapping[Any, str]) -> dict[str, str]:
        """Map the text of each code to a label that no other code has."""
        codes = self._spelled(pd.Series(list(given))).to_pylist()
        labels = [label.strip() for label in given.values()]
        uses = Counter(labels)
        return {
            code: label if uses[label] == 1 else f"{label} ({code})"
            for code, label in zip(codes, labels, strict=True)
            if code is not None and label not in ("", code)
        }

    def _spelled(self, values: pd.Series) -> pa.Array:
        """Spell values as the program's own export does: 3 for 3.0, and 1.1 for a float32's."""
        if not pd.api.types.is_numeric_dtype(values := values.infer_objects()):
            return pa.array(values.astype("string"), pa.string())
        numbers = pa.array(values.to_numpy(float), from_pandas=True)
        if self.is_single:
            shortest = numbers.cast(pa.float32(), safe=False).cast(pa.string()).cast(pa.float64())
            numbers = pc.if_else(pc.equal(numbers, pc.floor(numbers)), numbers, shortest)
        return as_text(numbers)

    def texts(self, values: pd.Series) -> pa.Array:
        """Return the entries of consecutive rows, with null where a value is missing."""
        texts = self._spelled(values)
        if self.time_format and pd.api.types.is_numeric_dtype(values):
            return pc.binary_join_element_wise(texts, f"in the format {self.time_format[0]}", " ")
        if not self.labels:
            return texts
        places = pc.index_in(texts, pa.array(list(self.labels)))
        labels = pa.array(list(self.labels.values())).take(places)
        labelled = flags(labels.is_valid())
        missing = Entries.of(texts, self.spelling).missing
        missing |= labelled & Entries.of(labels, self.spelling).missing
        self.occurred.update(texts.filter(labelled & ~missing).unique().to_pylist())
        if len(plain := values[~labelled & ~missing]) and not (self.is_text or self.time_format):
            self.plain |= {float(plain.min()), float(plain.max())}
        if not self.is_named and are_numbers(list(self.labels.values())).any():
            # A label such as 10 must not make a numeric feature, which would later get the codes.
            labels = pc.binary_join_element_wise(texts, labels, " = ")
        return pc.if_else(missing, None, texts if self.keeps_codes else pc.coalesce(labels, texts))

    def gaps(self) -> list[str]:
        """List the codes that stand for no answer, once all values have been seen."""
        if self.is_text or not (self.infers and self.keeps_codes):
            return []
        labels = {float(code): label for code, label in self.labels.items()}
        found = no_answer_codes(labels, self.plain)
        return [code for code in self.labels if float(code) in found]

    def legend(self, codes: Collection[str]) -> str:
        """Spell some codes with their labels, for a message. The last are the likeliest gaps."""
        pairs = [f"{x} = {shown(label)}" for x, label in self.labels.items() if x in codes]
        return ", ".join(pairs if len(pairs) <= 8 else [*pairs[:3], "…", *pairs[-4:]])


def findings(
    file: TableFile, variables: Sequence[LabelledVariable]
) -> tuple[list[str], list[str], list[str]]:
    """Return the codes for no answer as COLUMN=CODE, notes and warnings, once all values are seen.

    Variables that have the same labels share a note or a warning.
    """
    na: list[str] = []
    scales, gapped, numbered = defaultdict(list), defaultdict(list), defaultdict(list)
    doubtful = []
    for each in (x for x in variables if x.labels and not x.is_text):
        gaps = each.gaps()
        na += [f"{each.name}={code}" for code in gaps]
        if each.occurred.intersection(gaps):
            gapped[each.legend(gaps)].append(each.name)
        if not (answers := each.occurred.difference(gaps)):
            continue
        if each.is_scale:
            scales[each.legend(each.labels.keys() - gaps)].append(each.name)
        elif each.plain and not each.is_named:
            doubtful.append(each)
        elif each.keeps_codes:
            numbered[each.legend(answers)].append(each.name)
    if doubtful:
        raise _partly_labelled(file, doubtful)
    notes = [
        f"Read {listed(names)} as numbers on a scale: {legend}. For categories, use `categorical`."
        for legend, names in scales.items()
    ]
    notes += [f"Read as missing in {listed(names)}: {x}." for x, names in gapped.items()]
    warnings = [
        f"In {listed(names)} of {file}, labelled codes are used as numbers: {legend}. "
        "If one marks a missing value, say `na=COLUMN=CODE`."
        for legend, names in numbered.items()
    ]
    return na, notes, warnings


def _partly_labelled(file: TableFile, doubtful: Sequence[LabelledVariable]) -> InputError:
    """Refuse to guess whether 0 = "none" among plain numbers is a number, a gap or a category."""
    first, *others = doubtful
    codes = [x for x in first.labels if x in first.occurred and x not in first.gaps()]
    also = f" The same holds for {listed(x.name for x in others)}." if others else ""
    return InputError(
        f"In {file}, {first.name!r} has plain numbers and also the labelled {first.legend(codes)}. "
        "If such a code marks a missing value, say so, as in "
        f"{option('na', {first.name: codes[-1]})}. If it is a number like the others, name the "
        f"features with `columns`. Or give the variable to `categorical` or `exclude`.{also}"
    )
