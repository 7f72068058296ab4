"""Putting a frame through the encoder, so that it gives the X that its file would."""

import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.inputs.arrays import RowArray
from fairaa_dask.inputs.encoder import Categorical, EncodedAttribute, Encoder, fold, notes
from fairaa_dask.inputs.encoder.entries import MARKERS, Spelling
from fairaa_dask.inputs.encoder.entries.spellings import doubtful_markers, with_spelling
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.plan import Plan, plan_from_encoder, plan_from_options
from fairaa_dask.inputs.encoder.scan import TableScan
from fairaa_dask.inputs.encoder.settling import (
    check_numbers,
    chosen_spellings,
    dtype_of,
    make_encoder,
    settled_scan,
)
from fairaa_dask.inputs.encoder.summary import left_out_lines, unseen_warning
from fairaa_dask.inputs.frames.partitions import read_partitions
from fairaa_dask.inputs.frames.table import Frame, FrameCoder, FrameTable
from fairaa_dask.inputs.values import row_array
from fairaa_dask.storage.locations import Location


@dataclass(eq=False)
class FrameEncoding:
    """A pandas or Dask frame, with the labels of its columns that are no features."""

    frame: Any
    work_dir: Location | None
    attributes: Sequence[Any] = ()
    weights: Sequence[Any] = ()
    ids: Sequence[Any] = ()
    others: Sequence[Any] = ()
    """Attributes and weights that were given as values, and may share a Dask frame's read."""
    _reads: int = 0

    def encoded(
        self, options: TableOptions | None, encoder: Encoder | None, ignore: Collection[Any]
    ) -> Frame:
        """Read the frame by a fit's `encoder`, or else by `options`, or else as it stands.

        Unless there is an encoder, the columns in `ignore` are no features.
        """
        beside = {*self.attributes, *self.weights, *self.ids}
        dtypes = self.frame.dtypes[[label not in beside for label in self.frame.columns]]
        # A sparse matrix has one unit, as any array has.
        is_table = options and (encoder or (len(dtypes) and not _is_sparse(dtypes)))
        counts = Counter(str(x) for x in self.frame.columns if is_table or x in beside)
        if twice := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"X has several columns named {twice[0]!r}.")
        if not (options and is_table):
            return self._as_it_stands({*beside, *ignore})
        if encoder:
            return self._like(encoder, options)
        return self._fitted(replace(options, exclude=(*ignore, *beside)))

    def _as_it_stands(self, others: Collection[Any]) -> Frame:
        """Take every column but these `others` for a feature, as the columns of an array are."""
        table = FrameTable(self._rows_at_hand(), Spelling(), infers=False)
        places = [j for j, label in enumerate(table.frame.columns) if label not in others]
        numeric = [table.names[j] for j in places]
        plan = Plan(options=TableOptions(infers=False), columns=table.names, numeric=numeric)
        if table.frame is self.frame and _is_sparse(table.frame.dtypes.iloc[places]):
            matrix = table.frame.iloc[:, places]
            frame = self._read(table, replace(plan, numeric=[]))
            return replace(frame, X=row_array(matrix.sparse.to_coo()), labels=list(matrix.columns))
        return self._read(table, plan)

    def _fitted(self, options: TableOptions) -> Frame:
        """Decide what the columns mean, and warn of what the defaults did with them."""
        table, plan = self._planned(self._rows_at_hand(), options)
        found: list[Frame] = []
        if not isinstance(self.frame, pd.DataFrame):
            # One read is all, unless its first rows tell more than the columns' types did.
            found = [self._read(table, plan)]
            head = _with_unread_columns(found[0].head, table.frame)
            spelling, (table, plan) = table.spelling, self._planned(head, options)
            found *= spelling == table.spelling

        def read(plan: Plan) -> TableScan:
            if not (found and found[0].scan.plan == plan):
                found[:] = [self._read(table, plan)]
            return found[0].scan

        scan = settled_scan(plan, read)
        check_numbers(scan, [table])
        encoder = make_encoder(scan, [table])
        groups = {name: tuple(sorted(chosen_spellings(scan, name))) for name in scan.attributes}
        plain = [x for x in scan.labelled if set(scan.seen[x].rows).isdisjoint(MARKERS)]
        needless = set(_keeping_words((), plain)) - set(options.na)
        encoder = replace(
            encoder,
            form=replace(encoder.form, na=tuple(x for x in encoder.form.na if x not in needless)),
            missing=options.missing or plan.missing,
            sensitive=tuple(
                EncodedAttribute(x, x, "groups", own) for x, own in groups.items() if own
            ),
        )
        if encoder.categorical:
            found[0] = self._read(table, scan.plan, encoder.categorical)
        unasked = {x: why for x, why in scan.plan.left_out.items() if x not in options.exclude}
        for message in (
            *doubtful_markers([table], options),
            " ".join([*left_out_lines(unasked), *notes.default_notes(scan, encoder)]),
            *notes.fit_warnings(scan),
        ):
            if message:
                warnings.warn(message, DataWarning, stacklevel=2)
        return self._with_attributes(found[0], table, encoder)

    def _like(self, encoder: Encoder, options: TableOptions) -> Frame:
        """Read the frame as a fit's table was read."""
        table = FrameTable(self._rows_at_hand(), Spelling(na=encoder.form.na), encoder.infers)
        table = with_spelling(table, options, encoder)
        plan = plan_from_encoder([table], options, encoder, need_sensitive=False)
        known = {fold(each.column or "") for each in encoder.sensitive if each.labels}
        words = [x for x in map(str, self.attributes) if fold(x) in known and not table.is_typed(x)]
        plan = _counting_all(replace(plan, sensitive=[*words]))
        frame = self._with_attributes(self._read(table, plan, encoder.categorical), table, encoder)
        check_numbers(frame.scan, [table])
        if unseen := frame.scan.unseen(encoder.categorical):
            warnings.warn(unseen_warning(unseen), DataWarning, stacklevel=2)
        return frame

    def _rows_at_hand(self) -> pd.DataFrame:
        """Return the frame if it is in memory, and otherwise its columns without rows."""
        if isinstance(self.frame, pd.DataFrame):
            return self.frame
        from dask.dataframe.utils import make_meta  # dask.dataframe is slow to import

        return make_meta(self.frame)

    def _planned(self, rows: pd.DataFrame, options: TableOptions) -> tuple[FrameTable, Plan]:
        """Give each column its role, as far as these first rows tell."""
        table = FrameTable(rows, Spelling(na=options.na), options.infers)
        table = with_spelling(table, options, None)
        words = [x for x in map(str, self.attributes) if options.infers and table.holds_words(x)]
        plan = plan_from_options([table], replace(options, sensitive=tuple(words)))
        na = _keeping_words(table.spelling.na, [*words, *plan.categorical])
        plan = _counting_all(replace(plan, id=None) if self.ids else plan)
        return replace(table, spelling=replace(table.spelling, na=na)), plan

    def _read(
        self, table: FrameTable, plan: Plan, categorical: Sequence[Categorical] = ()
    ) -> Frame:
        """Read the frame once."""
        ids = self.ids or [table.label(name) for name in filter(None, [plan.id])]
        title = "X" if isinstance(self.frame, pd.DataFrame) else "a partition of X"
        needed, dtype = [*self.attributes, *self.weights], dtype_of([table], plan)
        coder = FrameCoder(plan, table.spelling, categorical, dtype, needed, ids, title)
        if isinstance(self.frame, pd.DataFrame):
            X, beside, scan = coder(self.frame)
            frame = Frame(row_array(X), beside, scan)
        else:
            names = [*plan.numeric, *plan.undecided, *plan.categorical]
            used = {*map(table.label, names), *needed, *ids}
            columns = [label for label in self.frame.columns if label in used]
            source = self.frame if len(columns) == len(table.names) else self.frame[columns]
            frame = read_partitions(source, coder, self.others, self.work_dir)
            frame.X.reads_to_open = self._reads = self._reads + 1
        one_hot = [name for column in categorical for name in column.features]
        own = list(map(table.label, plan.numeric))
        by_name = one_hot or (len(set(own)) == len(own) and all(isinstance(x, str) for x in own))
        return replace(frame, labels=[*plan.numeric, *one_hot] if by_name else own, ids=ids)

    def _with_attributes(self, frame: Frame, table: FrameTable, encoder: Encoder) -> Frame:
        """Return the frame with its attributes and weights in the encoder's terms."""
        known = {fold(each.column): each for each in encoder.sensitive if each.column}
        table, beside = replace(table, frame=frame.beside), frame.beside.copy(deep=False)
        for label in (*self.attributes, *self.weights):
            own = known.get(fold(str(label)))
            merges = encoder.infers and (own is None or own.column not in encoder.as_is)
            beside[label] = table.attribute(label, own, merges=merges).array
        return replace(frame, beside=beside, encoder=encoder)


def copied_once(X: Any, work_dir: Location | None) -> RowArray:
    """Copy an (n, d) Dask array whose order varies between reads, in the order of one read."""
    import dask.dataframe as dd

    return FrameEncoding(dd.from_dask_array(X), work_dir).encoded(None, None, ()).X


def _keeping_words(markers: Sequence[str], columns: Sequence[str]) -> tuple[str, ...]:
    """Add the markers by which NA and the like are no gaps in these columns.

    A frame has its own mark for a missing value, so NA among its labels is Namibia.
    """
    return (*markers, *(f"{name}=" for name in columns))


def _counting_all(plan: Plan) -> Plan:
    """Return a plan that counts the rows with gaps which the fit will refuse, so that it can."""
    return replace(plan, missing="mean") if plan.missing == "error" else plan


def _is_sparse(dtypes: pd.Series) -> bool:
    """Tell whether columns of these types are a sparse matrix."""
    sparse = [isinstance(each, pd.SparseDtype) and each.fill_value == 0 for each in dtypes]
    return bool(sparse) and all(sparse)


def _with_unread_columns(head: Any, empty: pd.DataFrame) -> pd.DataFrame:
    """Give a Dask frame's first rows all the columns of the `empty` frame, with gaps in the new."""
    parts = [part.reset_index(drop=True) for part in (head, empty.drop(columns=head.columns))]
    return pd.concat(parts, axis=1)[empty.columns]
