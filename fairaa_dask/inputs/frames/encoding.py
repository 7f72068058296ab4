"""Putting a frame through the encoder, so that it gives the X that its file would."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.inputs.encoder import notes
from fairaa_dask.inputs.encoder.cells import MARKERS, Spelling
from fairaa_dask.inputs.encoder.cells.spellings import doubtful_markers, with_spelling
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.plan import Plan, plan_from_options, plan_from_recipe
from fairaa_dask.inputs.encoder.scan import TableScan
from fairaa_dask.inputs.encoder.settling import (
    check_numbers,
    chosen_spellings,
    dtype_of,
    make_recipe,
    settled_scans,
)
from fairaa_dask.inputs.encoder.summary import left_out_lines, unseen_warning
from fairaa_dask.inputs.encoder.table import HEAD_ROWS
from fairaa_dask.inputs.frames import Frame, coded_frame, joined
from fairaa_dask.inputs.frames.table import FrameCoder, FrameTable
from fairaa_dask.inputs.recipe import Categorical, Recipe, RecipeAttribute, fold
from fairaa_dask.storage.locations import Location


@dataclass(eq=False)
class FrameEncoding:
    """A pandas or Dask frame, with the labels of its columns that are no features."""

    frame: Any
    attributes: Sequence[Any]
    weights: Sequence[Any]
    ids: Sequence[Any]
    others: Sequence[Any]
    """Attributes and weights that were given as values, and may share a Dask frame's read."""
    work_dir: Location | None
    _reads: int = 0

    def fitted(self, options: TableOptions) -> tuple[Frame, Recipe]:
        """Decide what the columns mean, and warn of what the defaults did with them."""
        table = self._first_rows(options, None)
        beside = list(map(str, [*self.attributes, *self.weights, *self.ids]))
        words = [x for x in map(str, self.attributes) if options.infers and table.holds_words(x)]
        options = replace(options, exclude=(*options.exclude, *beside), sensitive=tuple(words))
        plan = plan_from_options([table], options)
        plan = replace(plan, id=None) if self.ids else plan
        # A frame has its own mark for a missing value, so NA among its labels is Namibia.
        given, labelled = table.spelling.na, [*words, *plan.categorical]
        table = replace(table, spelling=replace(table.spelling, na=_keeping_words(given, labelled)))
        found: list[Frame] = []

        def read(plan: Plan) -> TableScan:
            found[:] = [self._read(table, plan)]
            return found[0].scan

        first, scan = settled_scans(_counting_all(plan), read)
        check_numbers(scan, [table])
        recipe = make_recipe(scan, [table])
        groups = {name: tuple(sorted(chosen_spellings(scan, name))) for name in words}
        worded = [x for x in labelled if set(scan.seen[x].rows) & set(MARKERS)]
        recipe = replace(
            recipe,
            form=replace(recipe.form, na=_keeping_words(given, worded)),
            missing=plan.missing,
            sensitive=tuple(
                RecipeAttribute(x, x, "groups", own) for x, own in groups.items() if own
            ),
        )
        if recipe.categorical:
            found[0] = self._read(table, scan.plan, recipe.categorical)
        unasked = {x: why for x, why in scan.plan.left_out.items() if x not in options.exclude}
        for message in (
            *doubtful_markers([table], options),
            " ".join([*left_out_lines(unasked), *notes.default_notes(scan, recipe)]),
            *notes.fit_warnings(first, scan),
        ):
            if message:
                warnings.warn(message, DataWarning, stacklevel=2)
        return self._with_attributes(found[0], table, recipe), recipe

    def like(self, recipe: Recipe, options: TableOptions) -> tuple[Frame, dict[str, int]]:
        """Read the frame as a fit's table was read. Also count each column's unseen categories."""
        table = self._first_rows(options, recipe)
        plan = plan_from_recipe([table], options, recipe, need_sensitive=False)
        known = {fold(each.column or "") for each in recipe.sensitive if each.labels}
        words = [x for x in map(str, self.attributes) if fold(x) in known and not table.is_typed(x)]
        plan = _counting_all(replace(plan, sensitive=[*words]))
        frame = self._read(table, plan, recipe.categorical)
        check_numbers(frame.scan, [table])
        if unseen := frame.scan.unseen(recipe.categorical):
            warnings.warn(unseen_warning(unseen), DataWarning, stacklevel=2)
        return self._with_attributes(frame, table, recipe), unseen

    def _first_rows(self, options: TableOptions, recipe: Recipe | None) -> FrameTable:
        """Return a table of the first rows. Those of a Dask frame are read only if they matter."""
        frame, spelling = self.frame, Spelling(na=recipe.form.na if recipe else options.na)
        lazy = not isinstance(frame, pd.DataFrame)
        table = FrameTable(_no_rows(frame) if lazy else frame, spelling)
        if len(set(table.names)) < len(table.names):
            twice = next(name for name in table.names if table.names.count(name) > 1)
            raise InputError(f"X has several columns named {twice!r}.")
        if lazy and not (recipe and all(x in table and table.is_typed(x) for x in recipe.numeric)):
            table = FrameTable(_head(frame), spelling)
        return with_spelling(table, options, recipe)

    def _read(
        self, table: FrameTable, plan: Plan, categorical: Sequence[Categorical] = ()
    ) -> Frame:
        """Read the frame once."""
        ids = self.ids or [table.label(name) for name in filter(None, [plan.id])]
        title = "X" if isinstance(self.frame, pd.DataFrame) else "a partition of X"
        needed, dtype = [*self.attributes, *self.weights], dtype_of([table], plan)
        coder = FrameCoder(plan, table.spelling, categorical, dtype, needed, ids, title)
        used = {
            *map(table.label, [*plan.numeric, *plan.undecided, *plan.categorical]),
            *needed,
            *ids,
        }
        numeric = list(map(table.label, plan.numeric))
        named = categorical or all(isinstance(label, str) for label in numeric)
        one_hot = [name for column in categorical for name in column.features]
        labels = pd.Index([*plan.numeric, *one_hot] if named else numeric)
        whole = title == "X" or len(used) == len(table.names)
        columns = self.frame if whole else self.frame[[x for x in self.frame.columns if x in used]]
        frame = coded_frame(columns, coder, labels, self.others, self.work_dir)
        if frame.order:
            frame.X.reads_to_open = self._reads = self._reads + 1
        return frame

    def _with_attributes(self, frame: Frame, table: FrameTable, recipe: Recipe) -> Frame:
        """Return the frame with its attributes and weights in the recipe's terms."""
        known = {fold(each.column): each for each in recipe.sensitive if each.column}
        table, beside = replace(table, frame=frame.beside), frame.beside.copy(deep=False)
        for label in (*self.attributes, *self.weights):
            own = known.get(fold(str(label)))
            merges = recipe.infers and (own is None or own.column not in recipe.as_is)
            beside[label] = table.attribute(label, own, merges=merges).array
        return replace(frame, beside=beside)


def _keeping_words(markers: Sequence[str], columns: Sequence[str]) -> tuple[str, ...]:
    """Add the markers by which NA and the like are no gaps in these columns."""
    return (*markers, *(f"{name}=" for name in columns))


def _counting_all(plan: Plan) -> Plan:
    """Return a plan that counts the rows with gaps which the fit will refuse, so that it can."""
    return replace(plan, missing="mean") if plan.missing == "error" else plan


def _no_rows(frame: Any) -> pd.DataFrame:
    """Return an empty frame with a Dask frame's columns."""
    from dask.dataframe.utils import make_meta

    return make_meta(frame)


def _head(frame: Any) -> pd.DataFrame:
    """Compute a Dask frame's first rows, from as few partitions as hold them."""
    parts: list[pd.DataFrame] = []
    start, stop = 0, 1
    while start < frame.npartitions and sum(map(len, parts)) < HEAD_ROWS:
        some = frame.partitions[start : min(stop, frame.npartitions)]
        parts.append(some.map_partitions(pd.DataFrame.head, HEAD_ROWS, meta=frame).compute())
        start, stop = stop, 4 * stop
    return joined(parts)
