"""Judging what a scan of the files counted: the errors, the recipe and the warnings.

A warning is about data that were read as asked, but perhaps not as meant.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.attribute_kinds import is_continuous, kind_of
from fairaa_dask.inputs.attributes import Label
from fairaa_dask.inputs.recipe import (
    FILE,
    ArrayNames,
    Categorical,
    Form,
    Recipe,
    RecipeAttribute,
    column_marker,
)
from fairaa_dask.inputs.tables.cells import label_like, typed_labels
from fairaa_dask.inputs.tables.plan import Plan
from fairaa_dask.inputs.tables.recipe import TableOptions, listed, shown
from fairaa_dask.inputs.tables.scan import NumberStatistics, TableScan, too_many_labels
from fairaa_dask.inputs.tables.source import Source
from fairaa_dask.limits import MAX_GROUPS
from fairaa_dask.numerics.moments import stands_apart

_ID_WORD = re.compile(r"(?i:(^|[\W_])(id|uid|idx)$|^(index|row|unnamed: \d+)$)|[a-z]I[dD]$")
_ID_HINT = re.compile(r"(id|no|nr|num|number|key|code|#)\.?$|^(id|subject|serial|case)", re.I)
_WITH_UNIT = re.compile(r"[+-]?[0-9]+([.,][0-9]+\s?|\s)[^\s0-9]{1,8}|[0-9]+(cm|mm|m|kg|g|lbs?)")
_MARKER_LIKE = {"?", "-", "--", ".", "na", "n.a.", "missing"}
_ROWS_A_CODE = 10
"""With fewer rows for each value, a column has few values only because the table is small."""
_DOMINANT_SHARE = 0.9
"""A feature with more than this share of the variance decides the fit nearly alone."""


def settled_plan(scan: TableScan) -> Plan:
    """Return the plan with the columns that proved numeric over the whole of the files."""
    plan, cell_counts = scan.plan, scan.cell_counts
    if not scan.rows_read:
        raise InputError("There are no data rows below the header.")
    if not plan.undecided:
        return plan
    numeric, left_out = [], dict(plan.left_out)
    for name in plan.undecided:
        counted = cell_counts[name]
        if counted.is_numeric:
            counted.refuse_words(name, "To leave the column out, use --exclude.")
            numeric.append(name)
        elif counted.first_word:
            left_out[name] = f"text, such as {shown(counted.first_word.text)}"
        else:
            left_out[name] = "it has no values"
    return replace(plan, numeric=numeric, undecided=[], left_out=left_out)


def check_features(plan: Plan) -> None:
    """Refuse a plan without features, and say why each column was left out."""
    if not plan.numeric and not plan.categorical:
        reasons = [f"{name!r} ({why})" for name, why in plan.left_out.items()]
        raise InputError(
            f"No column is left as a feature: {', '.join(reasons[:8])}"
            f"{' and more' * (len(reasons) > 8)}. If the file was misread, see --sep, --decimal "
            "and --skip-rows. For columns of categories, use --categorical."
        )


def check_rows(scan: TableScan) -> None:
    """Refuse missing values under the policy "error", and a table of which no row is left."""
    counts = [f"{name!r} ({count:,})" for name, count in scan.missing.most_common()]
    columns = ", ".join(counts[:8]) + f" and {len(counts) - 8:,} more" * (len(counts) > 8)
    if scan.missing and scan.plan.missing == "error":
        raise InputError(
            f"Values are missing in {scan.rows_with_gaps:,} of {scan.rows_read:,} rows, first in "
            f"{scan.first_missing}. By column: {columns}. Say --missing ignore to fit the values "
            "that are there, --missing drop to leave those rows out, or --missing mean to fill "
            "features with their mean. A missing attribute or "
            "weight is never filled: its row is dropped."
        )
    if not scan.rows_kept:
        empty = [name for name, count in scan.missing.items() if count == scan.rows_read]
        cause = f"there are no values in {listed(empty)}" if empty else "each has a missing value"
        raise InputError(
            f"No row is left, as {cause}. Missing, by column: {columns}. "
            "Leave a column out with --exclude."
        )


def make_recipe(
    scan: TableScan, sources: Sequence[Source], options: TableOptions, dtype: str
) -> Recipe:
    """Settle the labels, the attributes' kinds and the fill values from a finished scan."""
    plan = scan.plan
    categorical = [Categorical(x, _labels(scan, x, "categories")) for x in plan.categorical]
    fill = [scan.statistics.means]
    for column in categorical:
        weights = scan.coder(column).totals(scan.seen[column.column].weights)
        fill.append(weights / (weights.sum() or np.nan))
    names = ArrayNames()
    decimals = {source.spelling.decimal for source in sources if source.dialect}
    recipe = Recipe(
        form=Form(
            options.encoding,
            options.sep,
            options.decimal or ("," if decimals == {","} else None),
            options.skip_rows,
            options.names,
            options.na,
        ),
        numeric=tuple(plan.numeric),
        categorical=tuple(categorical),
        dtype=dtype,
        missing=plan.missing,
        fill=tuple(np.concatenate(fill).tolist()),
        sensitive=tuple(_attribute(scan, x, names.take(x or FILE)) for x in plan.sensitive),
        id=plan.id,
        weights=plan.weights,
    )
    _check_recipe(recipe)
    return recipe


def with_settled_attributes(recipe: Recipe, scan: TableScan) -> Recipe:
    """Decide the kind and the groups of each attribute that was added to a stored recipe."""
    settled = [
        _attribute(scan, column, each.array) if each.kind == "groups" and not each.labels else each
        for column, each in zip(scan.plan.sensitive, recipe.sensitive, strict=False)
    ]
    return replace(recipe, sensitive=tuple(settled)) if settled else recipe


def check_attributes(scan: TableScan, attributes: Sequence[RecipeAttribute]) -> None:
    """Refuse words in a continuous attribute, and too many groups in any other."""
    for column, attribute in zip(scan.plan.sensitive, attributes, strict=True):
        if column and attribute.kind == "continuous":
            way_out = "If its values are groups, say --sensitive-kind groups when fitting."
            scan.text_counts[column].refuse_words(column, way_out)
        elif column and scan.seen[column].too_many:
            raise too_many_labels(column, "groups")


def _attribute(scan: TableScan, column: str | None, array: str) -> RecipeAttribute:
    """Decide an attribute's kind and groups. A `column` of None stands for the row's file."""
    if column is None:
        groups = zip(scan.plan.file_groups, scan.rows_by_file, strict=True)
        return RecipeAttribute(
            array, None, "groups", tuple(sorted(x for x, rows in groups if rows))
        )
    kind = kind_of(scan.plan.sensitive_kind, column)
    seen, counted = scan.seen[column], scan.text_counts[column]
    # Bands such as 3+ or 1,000 are labels, so only true numbers count here.
    numeric = counted.numbers > counted.words
    if kind == "auto" and numeric:
        counted.refuse_words(column, "If it is a group, say --sensitive-kind groups.")
    floats = numeric and not seen.all_integers
    example = 0.0 if floats else next(iter(typed_labels(seen.rows)), "")
    counts: Counter[Label] = Counter()
    for text, rows in seen.rows.items():
        counts[text if (label := label_like(example, text)) is None else label] += rows
    if is_continuous(column, kind, None if seen.too_many else counts, floats=floats):
        return RecipeAttribute(array, column, "continuous")
    return RecipeAttribute(array, column, "groups", _labels(scan, column, "groups"))


def _labels(scan: TableScan, column: str, noun: str) -> tuple[Label, ...]:
    """Return a column's labels, and refuse none or too many. `noun` names them in the message."""
    seen = scan.seen[column]
    labels = typed_labels(seen.rows)
    if seen.too_many or len(labels) > MAX_GROUPS:
        raise too_many_labels(column, noun)
    if not labels:
        raise InputError(f"The column {column!r} has no values. Leave it out.")
    return labels


def _check_recipe(recipe: Recipe) -> None:
    """Refuse features without a finite mean, features of the same name, and too many groups."""
    features = recipe.features
    if empty := [x for x, mean in zip(features, recipe.fill, strict=True) if np.isnan(mean)]:
        cause = "no values in rows whose weight is above 0" if recipe.weights else "no values"
        raise InputError(f"There are {cause} in {listed(empty)}.")
    if huge := [x for x, mean in zip(features, recipe.fill, strict=True) if np.isinf(mean)]:
        raise InputError(f"The values of {listed(huge)} are too large to add up. Rescale them.")
    check_names(recipe)
    if (groups := sum(len(attribute.labels) for attribute in recipe.sensitive)) > MAX_GROUPS:
        raise InputError(f"The attributes have {groups:,} groups; the limit is {MAX_GROUPS:,}.")


def check_names(recipe: Recipe) -> None:
    """Refuse a recipe that gives two features the same name."""
    features = recipe.features
    if len(set(features)) < len(features):
        twice = next(name for name in features if features.count(name) > 1)
        raise InputError(f"--categorical makes a second feature named {twice!r}. Rename one.")


def doubtful_markers(sources: Sequence[Source], markers: Sequence[str]) -> Iterator[str]:
    """Warn of a marker COLUMN=VALUE without such a column, and refuse one that has two readings."""
    for column, value in filter(None, map(column_marker, markers)):
        if not any(column in source for source in sources):
            yield (
                f"--na {column}={value} names no column of the table, so only a cell with that "
                "whole text counts as missing."
            )
        elif re.fullmatch(r"-?\d+,\d+", value) and all(x.spelling.decimal == "." for x in sources):
            first, second = value.split(",")
            raise InputError(
                f"--na {column}={value} may be one number or two. For two, say "
                f"--na {column}={first} --na {column}={second}."
            )


def likely_codes(scan: TableScan) -> list[str]:
    """Write a note on the numeric features that look like the codes of categories, if any do."""
    names = [
        scan.plan.numeric[place]
        for place, values in scan.statistics.few_values.items()
        if 2 < len(values) <= scan.rows_kept / _ROWS_A_CODE
    ]
    note = (
        f"Only a few whole numbers occur in {listed(names)}. If they are codes and not amounts, "
        "name the column in --categorical."
    )
    return [note] if names else []


def conversion_warnings(
    scan: TableScan, recipe: Recipe, *, fitting: bool, standardized: bool
) -> Iterator[str]:
    """Yield the warnings about the values, labels and scales of the columns in use.

    `fitting` is false once the features are settled, and advice on choosing them is no use.
    """
    yield from _missing_codes(recipe.numeric, scan.statistics)
    if not fitting:
        return
    yield from _likely_ids(recipe.numeric, scan.statistics)
    for attribute in recipe.sensitive:
        yield from _doubtful_labels(attribute.column or FILE, attribute.labels)
    for one_hot in recipe.categorical:
        yield from _doubtful_labels(one_hot.column, one_hot.labels)
    if not standardized:
        yield from _unequal_scales(recipe, scan.statistics)


def doubtful_text(scan: TableScan, recipe: Recipe) -> Iterator[str]:
    """Warn of columns that are left out as text, and may be meant as numbers."""
    cell_counts, numeric = scan.cell_counts, set(recipe.numeric)
    for name in scan.plan.undecided:
        counted = cell_counts[name]
        if name in numeric or not (word := counted.first_word):
            continue
        if _WITH_UNIT.fullmatch(word.text):
            yield (
                f"{name!r} is left out as text, but {shown(word.text)} looks like a number with "
                "a unit. To use the column, save it without the unit."
            )
        elif 10 * counted.numbers > counted.words:
            yield (
                f"{name!r} is left out as text, but {counted.numbers:,} of its values are numbers. "
                f"If {shown(word.text)} marks a missing value, give it to --na."
            )


def _likely_ids(names: Sequence[str], statistics: NumberStatistics) -> Iterator[str]:
    """Warn of integer features that look like an ID, by their name or their first values."""
    for name, column in zip(names, statistics.first_rows.T, strict=True):
        values = column[~np.isnan(column)]
        if (values != np.round(values)).any():
            continue
        distinct = len(np.unique(values)) == len(values) > 2
        rising = len(values) >= 10 and (np.diff(values) > 0).all()
        if _ID_WORD.search(name) or rising or (distinct and _ID_HINT.search(name)):
            yield f"{name!r} is a feature, but looks like an ID. If it is, use --id or --exclude."


def _missing_codes(names: Sequence[str], statistics: NumberStatistics) -> Iterator[str]:
    """Warn of values such as -999 that stand apart from the rest of their column."""
    columns, counts = defaultdict(list), defaultdict[float, int](int)
    for (place, code), count in sorted(statistics.codes.items()):
        if stands_apart(code, statistics.low[place], statistics.high[place]):
            columns[code].append(names[place])
            counts[code] += count
    for code, found in columns.items():
        yield (
            f"{code:.10g} looks like a code for a missing value, and is used as a number "
            f"({counts[code]:,} in {listed(found, 5)}). If it is one, say --na={code:.10g}."
        )


def _doubtful_labels(column: str, labels: Sequence[Label]) -> Iterator[str]:
    """Warn of labels that look like missing-value markers, or like spellings of one another."""
    alike = defaultdict(list)
    for label in labels:
        key = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
        alike[key.rstrip(".") or key].append(label)
        if key in _MARKER_LIKE or re.fullmatch(r"-9+", key):
            yield (
                f"{label!r} counts as a label of {column!r}. If it marks a missing value, "
                f"say --na={label!r}."
            )
    for spellings in alike.values():
        if len(spellings) > 1:
            same_letters = len({str(label).casefold() for label in spellings}) == 1
            how = "letter case" if same_letters else "letter case, width, spaces or a final period"
            yield (
                f"{column!r} has labels that differ only in {how}, and they count as different: "
                f"{listed(spellings)}."
            )


def _unequal_scales(recipe: Recipe, statistics: NumberStatistics) -> Iterator[str]:
    """Warn if one feature has nearly all of the variance."""
    shares = np.array(recipe.fill[len(recipe.numeric) :])
    with np.errstate(over="ignore", invalid="ignore"):
        variances = np.concatenate([statistics.spread.variance, shares * (1 - shares)])
    if len(variances) < 2 or not 0 < variances.sum() < np.inf:
        return
    if (share := variances.max() / variances.sum()) > _DOMINANT_SHARE:
        yield (
            f"The scales are unequal: {recipe.features[variances.argmax()]!r} has {share:.1%} of "
            "the variance and would decide the fit. Consider --standardize or --scale auto when "
            "fitting."
        )
