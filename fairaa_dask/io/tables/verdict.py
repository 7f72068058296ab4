"""What the counts of a whole pass say: errors, the kinds of the attributes, and the recipe."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.io.tables.labels import Coder, typed_labels
from fairaa_dask.io.tables.options import TableOptions, fold, listed, shown
from fairaa_dask.io.tables.plan import Plan
from fairaa_dask.io.tables.recipe import Attribute, Categorical, Form, Label, Recipe
from fairaa_dask.io.tables.scan import Scan, too_many_labels
from fairaa_dask.io.tables.source import Source
from fairaa_dask.limits import MAX_GROUPS

OBSERVED = "X_observed"
"""The array that has NaN where X has filled values. A store without such values lacks it."""

_RESERVED = "X feature sample source_file source_row zarr.json archetype archetypes coefficients"


def settled_plan(scan: Scan) -> Plan:
    """The plan with the columns that proved numeric over the whole of the files."""
    plan, tallies = scan.plan, scan.tallies
    if not scan.rows_read:
        raise InputError("There are no data rows below the header.")
    if not plan.undecided:
        return plan
    numeric, left_out = [], dict(plan.left_out)
    for name in plan.undecided:
        tally = tallies[name]
        if tally.is_numeric:
            tally.refuse_words(name, "To leave the column out, use --exclude.")
            numeric.append(name)
        elif tally.first_word:
            left_out[name] = f"text, such as {shown(tally.first_word.text)}"
        else:
            left_out[name] = "it has no values"
    return replace(plan, numeric=numeric, undecided=[], left_out=left_out)


def check_features(plan: Plan) -> None:
    if not plan.numeric and not plan.categorical:
        reasons = [f"{name!r} ({why})" for name, why in plan.left_out.items()]
        raise InputError(
            f"No column is left as a feature: {', '.join(reasons[:8])}"
            f"{' and more' * (len(reasons) > 8)}. If the file was misread, see --sep, --decimal "
            "and --skip-rows. For columns of categories, use --categorical."
        )


def check_rows(scan: Scan) -> None:
    counts = [f"{name!r} ({count:,})" for name, count in scan.missing.most_common()]
    columns = ", ".join(counts[:8]) + f" and {len(counts) - 8:,} more" * (len(counts) > 8)
    if scan.missing and scan.plan.missing == "error":
        raise InputError(
            f"Values are missing in {scan.rows_with_gaps:,} of {scan.rows_read:,} rows, first in "
            f"{scan.first_missing}. By column: {columns}. Say --missing drop to leave those rows "
            "out, or --missing mean to fill features with their mean. A missing attribute or "
            "weight is never filled: its row is dropped."
        )
    if not scan.rows_kept:
        empty = [name for name, count in scan.missing.items() if count == scan.rows_read]
        cause = f"there are no values in {listed(empty)}" if empty else "each has a missing value"
        raise InputError(
            f"No row is left, as {cause}. Missing, by column: {columns}. "
            "Leave a column out with --exclude."
        )


def make_recipe(scan: Scan, sources: Sequence[Source], options: TableOptions, dtype: str) -> Recipe:
    plan = scan.plan
    categorical = [Categorical(x, _labels(scan, x, "categories")) for x in plan.categorical]
    fill = [scan.profile.means]
    for column in categorical:
        seen = scan.seen[column.column]
        weights = Coder(column.column, seen.rows, column.labels, "category").totals(seen.weights)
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
        sensitive=tuple(_attribute(scan, x, names.take(x or "file")) for x in plan.sensitive),
        id=plan.id,
        weights=plan.weights,
    )
    _check_recipe(recipe)
    return recipe


def check_attributes(scan: Scan, attributes: Sequence[Attribute]) -> None:
    for column, attribute in zip(scan.plan.sensitive, attributes, strict=True):
        if column and attribute.kind == "continuous":
            way_out = "If its values are groups, say --sensitive-kind groups when fitting."
            scan.text_tallies[column].refuse_words(column, way_out)
        elif column and scan.seen[column].too_many:
            raise too_many_labels(column, "groups")


def _attribute(scan: Scan, column: str | None, array: str) -> Attribute:
    if column is None:
        groups = zip(scan.plan.file_groups, scan.rows_by_file, strict=True)
        return Attribute(array, None, "groups", tuple(sorted(x for x, rows in groups if rows)))
    kind, seen, tally = scan.plan.sensitive_kind, scan.seen[column], scan.text_tallies[column]
    # Bands such as 3+ or 1,000 are labels, so only true numbers count here.
    if kind == "auto" and tally.numbers > tally.words:
        tally.refuse_words(column, "If it is a group, say --sensitive-kind groups.")
        if not seen.all_integers and (seen.too_many or len(typed_labels(seen.rows)) > 2):
            kind = "continuous"
    if kind == "continuous":
        return Attribute(array, column, "continuous")
    return Attribute(array, column, "groups", _labels(scan, column, "groups"))


def _labels(scan: Scan, column: str, noun: str) -> tuple[Label, ...]:
    seen = scan.seen[column]
    labels = typed_labels(seen.rows)
    if seen.too_many or len(labels) > MAX_GROUPS:
        raise too_many_labels(column, noun)
    if not labels:
        raise InputError(f"The column {column!r} has no values. Leave it out.")
    return labels


def _check_recipe(recipe: Recipe) -> None:
    features = recipe.features
    if empty := [x for x, mean in zip(features, recipe.fill, strict=True) if np.isnan(mean)]:
        cause = "no values in rows whose weight is above 0" if recipe.weights else "no values"
        raise InputError(f"There are {cause} in {listed(empty)}.")
    if huge := [x for x, mean in zip(features, recipe.fill, strict=True) if np.isinf(mean)]:
        raise InputError(f"The values of {listed(huge)} are too large to add up. Rescale them.")
    if len(set(features)) < len(features):
        twice = next(name for name in features if features.count(name) > 1)
        raise InputError(f"--categorical makes a second feature named {twice!r}. Rename one.")
    if (groups := sum(len(attribute.labels) for attribute in recipe.sensitive)) > MAX_GROUPS:
        raise InputError(f"The attributes have {groups:,} groups; the limit is {MAX_GROUPS:,}.")


class ArrayNames:
    """Gives each column a name that is free, and that Zarr and every file system take."""

    def __init__(self, taken: Sequence[str] = ()) -> None:
        self._taken = set(map(fold, [*_RESERVED.split(), OBSERVED, *taken]))

    def take(self, column: str) -> str:
        name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", column)[:50].strip(". ")
        name = re.sub(r"^__+", "_", name) or "column"
        while fold(name) in self._taken:
            name += "_column"
        self._taken.add(fold(name))
        return name
