"""Reads of X: each is counted, and each after the first checks that the data are unchanged.

A `Reader` decodes each block of rows, applies the filter for missing values, and feeds what is left
to `Scan`s, which reduce it, or to a function, which maps it. In a map, a row that cannot be used
keeps its place with empty values, unless the filter drops every row with a gap.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

import dask.array as da
import numpy as np

from fairaa_dask.errors import DataChangedError, InputError
from fairaa_dask.execution.graphs import (
    ALL_BLOCKS,
    Arrays,
    Outputs,
    compute,
    map_blocks,
    reduce_blocks,
)
from fairaa_dask.execution.writing import Stretch
from fairaa_dask.inputs.attributes import Attribute
from fairaa_dask.inputs.data import Block, Data, Decoder
from fairaa_dask.numerics.compiled import one_blas_thread
from fairaa_dask.numerics.rows import Rows, checksum
from fairaa_dask.progress import Advance, Progress

T = TypeVar("T")
RowFunction = Callable[[Rows], Mapping[str, Any]]
"""It gives each output's values for some rows, and may give an `Accumulator` under `TOTAL`."""
TOTAL = "total/"
"""The key under which a mapped block holds the result of its function's accumulator."""
Unseen = Mapping[int, Sequence[int]]
"""For some attributes, by their index, the codes of the groups that a model has no terms for."""

PARTS = tuple(slice(step // 2, None, step) for step in (16, 8, 4, 2))
"""Growing parts of the blocks, each spread evenly over the data. No block is in two of them."""
_EMPTY = {"f": np.nan, "i": -1, "b": False}
"""What a map gives for a row that cannot be used, by the kind of dtype."""


class Accumulator(ABC, Generic[T]):
    """One task's running result."""

    @abstractmethod
    def add(self, rows: Rows) -> None:
        """Take in a slab. Its X is valid only during the call."""

    @abstractmethod
    def result(self) -> T: ...


class Scan(ABC, Generic[T]):
    """A blocked reduction: the parameters of a read, an accumulator per task, and a combiner."""

    @property
    def takes_sparse(self) -> bool:
        """Whether a slab's X may be a CSR array, which holds only finite values, each entry once.

        Slabs of the same read may still be dense.
        """
        return False

    @abstractmethod
    def start(self) -> Accumulator[T]: ...

    @abstractmethod
    def combine(self, parts: Sequence[T]) -> T:
        """Join results that follow each other in the source."""

    def over(self, rows: Rows) -> T:
        """The result for rows that are in memory."""
        accumulator = self.start()
        accumulator.add(rows if self.takes_sparse else rows.dense())
        return accumulator.result()


@dataclass(frozen=True, eq=False)
class RowFilter:
    """Drops or refuses rows with missing values. The feature map deals with those that pass."""

    drop: bool = False
    masked: np.ndarray | None = None
    """The columns that do not count, or None if all do."""
    missing: str | None = None
    """For rows that no first read has checked, the value of `missing` to hold them to."""
    feature_names: Sequence[str] | None = None
    keep_gaps: bool = False
    """Whether `drop` spares the rows that lack only some of their features."""

    def __call__(self, rows: Rows) -> Rows:
        if self.drop:
            absent = np.isnan(rows.z).any(axis=1) | np.isnan(rows.w)
            if not rows.sparse:  # a slab with a gap is dense
                absent |= self._unusable(rows.X)
            rows = rows[~absent] if absent.any() else rows
        if self.missing and not rows.sparse and not np.isfinite(rows.X).all():
            bad = np.isinf(rows.X) | (self.absent(rows.X) & (self.missing == "error"))
            for row, column in np.argwhere(bad)[:1]:
                raise bad_value(
                    rows.ids[row], column, self.feature_names, np.isinf(rows.X[row, column])
                )
        return rows

    @property
    def shortens(self) -> bool:
        """Whether the rows that it drops lose their places in a map too."""
        return self.drop and not self.keep_gaps

    def absent(self, X: np.ndarray) -> np.ndarray:
        """Which values of X, of shape (rows, d), are missing from columns that count."""
        return np.isnan(X) if self.masked is None else np.isnan(X) & ~self.masked

    def _unusable(self, X: np.ndarray) -> np.ndarray:
        """Which rows of X, of shape (rows, d), lack too many features to be kept."""
        if not self.keep_gaps:
            return np.asarray(self.absent(X).any(axis=1))
        masked = np.zeros(X.shape[1], bool) if self.masked is None else self.masked
        unusable = np.isnan(X[:, masked.argmin()]) | masked.all()  # one column rules out most rows
        unusable[unusable] = (np.isnan(X[unusable]) | masked).all(axis=1)
        return np.asarray(unusable)


@dataclass(frozen=True, eq=False)
class BlockChecksums:
    """The checksum of each block, as the first read saw it. Both fields have shape (blocks,)."""

    values: np.ndarray
    counts: np.ndarray
    """The rows that passed the filter."""

    @property
    def fingerprint(self) -> str:
        """A checksum of the whole data, whatever their chunks."""
        return f"{int(self.values.sum(dtype=np.uint64)):016x}"


@dataclass(frozen=True, eq=False)
class Stream:
    """Decodes a block's rows, applies the filter, and compares them with the first read."""

    decoder: Decoder
    row_filter: RowFilter
    expected: np.ndarray | None
    unseen: Unseen

    def feed(
        self, block: Block, consume: Callable[[Rows], None], gaps: np.ndarray | None = None
    ) -> tuple[int, np.ndarray]:
        """Return the block's checksum, and which of its rows passed the filter, of shape (rows,).

        The missing values of slabs that lose every row are added to `gaps`, of shape (d,).
        """
        total, passed = 0, np.zeros(len(block), bool)
        with one_blas_thread():
            for slab in self.decoder.slabs(block):
                total += checksum(slab)
                rows = self.row_filter(slab)
                # A code that has become NaN must not reach the kernels, which index by it.
                if np.isnan(rows.z).any():
                    self._refuse_missing_attribute(block, rows)
                passed[_places(rows, block)] = True
                for u, codes in self.unseen.items():
                    rows = rows[~np.isin(rows.z[:, u], codes)]
                if len(rows):
                    consume(rows)
                elif gaps is not None and not slab.sparse:
                    gaps += self.row_filter.absent(slab.X).sum(axis=0)
        total %= 2**64
        if self.expected is not None and total != self.expected[block.index]:
            raise _changed(block)
        return total, passed

    def _refuse_missing_attribute(self, block: Block, rows: Rows) -> None:
        if self.expected is not None:
            raise _changed(block)
        row, u = np.argwhere(np.isnan(rows.z))[0]
        raise missing_attribute(self.decoder.attributes[u].name, rows.ids[row])


@dataclass(eq=False)
class Reader:
    """One data set, and what has been learnt about it by reading."""

    data: Data
    attributes: tuple[Attribute, ...]
    progress: Progress = field(default_factory=Progress)
    row_filter: RowFilter = field(default_factory=RowFilter)
    checksums: BlockChecksums | None = None
    reads: int = 0
    unseen: Unseen = field(default_factory=dict)
    """The rows of these groups are not used, but keep their places in a map."""

    @property
    def map_sizes(self) -> list[int]:
        """The number of rows that `map` gives for each block."""
        if not self.row_filter.shortens:
            return list(np.diff(self.data.edges).tolist())
        assert self.checksums is not None, "a read must count the rows first"
        return list(self.checksums.counts.tolist())

    def _stream(self, sparse: bool = False) -> Stream:
        expected = None if self.checksums is None else self.checksums.values
        decoder = Decoder.of(self.data, self.attributes, sparse)
        return Stream(decoder, self.row_filter, expected, self.unseen)

    def scan(
        self, scans: Sequence[Scan[Any]], stage: str, title: str, part: slice = ALL_BLOCKS
    ) -> list[Any]:
        """Serve all `scans` with one read, and return their results.

        A `part` of the blocks can be read once their checksums are known. It must hold some rows.
        """
        stream = self._stream(any(scan.takes_sparse for scan in scans))
        task = _ScanTask(stream, scans, self.data.X.shape[1])
        combiner = _Combiner([scan.combine for scan in scans])
        with self.progress.read(stage, title) as advance:
            total = reduce_blocks(self.data, task, combiner, advance, part=part)
        self.reads += counts_as_a_read(part)
        if part != ALL_BLOCKS:
            return total.results
        if self.checksums is None:
            for array in self.data.arrays:
                array.check_intact()
        checksums, counts = zip(*total.checksums, strict=True)
        self.checksums = BlockChecksums(np.array(checksums, np.uint64), np.array(counts))
        if total.gaps is not None:
            raise no_row_left(total.gaps, self.data.X.shape[0], self.data.column_labels)
        return total.results

    def map(
        self,
        make: Callable[[], RowFunction],
        outputs: Outputs,
        keep_alive: Any = None,
        *,
        takes_sparse: bool = False,
    ) -> "RowMap":
        """The arrays of a function of the rows, with the rows' identities. Nothing is read yet.

        `make` is called for each block's function. `keep_alive` lives as long as the arrays do.
        `takes_sparse` says of the function what it says of a `Scan`.
        """
        identities = {name: ((), array.dtype) for name, array in self.data.identities.items()}
        task = _MapTask(self._stream(takes_sparse), make, outputs, keep_alive)
        return RowMap(self.data, task, self.map_sizes, {**outputs, **identities})


@dataclass(frozen=True, eq=False)
class RowMap:
    """Arrays that are computed from the data's blocks, which give `sizes` rows each."""

    data: Data
    task: Callable[[Block], Arrays]
    sizes: Sequence[int]
    outputs: Outputs

    def arrays(self) -> dict[str, da.Array]:
        """Lazy arrays, whose graph has a task for each block."""
        return map_blocks(self.data, self.task, self.sizes, self.outputs)

    def computed(self) -> dict[str, np.ndarray]:
        """The arrays of data that are in memory. A single row needs no graph."""
        if self.data.X.shape[0] > 1:
            return compute(self.arrays(), on_driver=True)
        found: list[Arrays] = reduce_blocks(
            self.data,
            lambda blocks: [*map(self.task, blocks)],
            lambda parts: parts[0],
            lambda _: None,
            identities=True,
        )
        return found[0]

    def reduce(
        self,
        function: Callable[[Iterable[Stretch]], T],
        combine: Callable[[list[T]], T],
        advance: Advance,
    ) -> T:
        """Serve as a `RowSource`, with as few tasks as a scan has."""
        task = partial(_on_mapped, function, self.task, np.cumsum([0, *self.sizes]))
        return reduce_blocks(self.data, task, combine, advance, identities=True)


def _on_mapped(
    function: Callable[[Iterable[Stretch]], T],
    task: Callable[[Block], Arrays],
    edges: np.ndarray,
    blocks: Iterable[Block],
) -> T:
    """Give `function` the mapped blocks one by one. Those without rows are only checked."""
    mapped = ((int(edges[x.index]), int(edges[x.index + 1]), task(x)) for x in blocks)
    return function((start, arrays) for start, stop, arrays in mapped if start < stop)


@dataclass(frozen=True, eq=False)
class MemoryReader:
    """Serves scans from rows that the driver holds, which costs no read of X."""

    rows: Rows
    source: Reader
    """The reader that brought the rows."""

    @property
    def reads(self) -> int:
        """The reads of X so far."""
        return self.source.reads

    def scan(
        self, scans: Sequence[Scan[Any]], stage: str, title: str, part: slice = ALL_BLOCKS
    ) -> list[Any]:
        """The result of each scan. These rows have no blocks, and so no parts."""
        assert part == ALL_BLOCKS
        return [scan.over(self.rows) for scan in scans]


@dataclass(frozen=True)
class _Partial:
    """The results of some blocks, with each block's checksum and count of rows."""

    results: list[Any]
    """One for each scan; empty if every row was dropped."""
    checksums: list[tuple[int, int]]
    gaps: np.ndarray | None
    """Each column's count of missing values, if every row was dropped."""


@dataclass(frozen=True, eq=False)
class _ScanTask:
    """The task that feeds some blocks to all the scans of a read."""

    stream: Stream
    scans: Sequence[Scan[Any]]
    n_features: int

    def __call__(self, blocks: Iterable[Block]) -> _Partial:
        with one_blas_thread():
            accumulators = [scan.start() for scan in self.scans]
            pairs = list(zip(self.scans, accumulators, strict=True))
            either = [each for scan, each in pairs if scan.takes_sparse]
            dense = [each for scan, each in pairs if not scan.takes_sparse]

            used = False

            def consume(rows: Rows) -> None:
                nonlocal used
                used = True
                for accumulator in either:
                    accumulator.add(rows)
                for slab in rows.dense_slabs(self.stream.decoder.slab_rows) if dense else ():
                    for accumulator in dense:
                        accumulator.add(slab)

            gaps = np.zeros(self.n_features, np.int64)
            fed = (self.stream.feed(block, consume, gaps) for block in blocks)
            checksums = [(total, int(passed.sum())) for total, passed in fed]
            # A read that only counts the rows has no use for them.
            if used or (not self.scans and any(count for _, count in checksums)):
                return _Partial([each.result() for each in accumulators], checksums, None)
            return _Partial([], checksums, gaps)


@dataclass(frozen=True)
class _Combiner:
    """The task that joins partial results, scan by scan."""

    combiners: list[Callable[[Sequence[Any]], Any]]

    def __call__(self, parts: list[_Partial]) -> _Partial:
        columns = zip(*(part.results for part in parts if part.results), strict=True)
        results = [
            combine(column) for combine, column in zip(self.combiners, columns, strict=False)
        ]
        checksums = [pair for part in parts for pair in part.checksums]
        gaps = [part.gaps for part in parts if part.gaps is not None]
        return _Partial(
            results, checksums, np.sum(gaps, axis=0) if len(gaps) == len(parts) else None
        )


@dataclass(frozen=True, eq=False)
class _MapTask:
    """The task that applies a function to a block's rows, slab by slab."""

    stream: Stream
    make: Callable[[], RowFunction]
    outputs: Outputs
    keep_alive: Any = None

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        with one_blas_thread():
            function = self.make()
        arrays: Arrays = {
            name: np.full((len(block), *shape), _EMPTY[np.dtype(dtype).kind], dtype)
            for name, (shape, dtype) in self.outputs.items()
        }

        running: dict[str, Accumulator[Any]] = {}

        def consume(rows: Rows) -> None:
            at = _places(rows, block)
            for name, values in function(rows).items():
                if name == TOTAL:
                    running[name] = values
                else:
                    arrays[name][at] = values

        _, passed = self.stream.feed(block, consume)
        if "sample" in arrays:  # a row without values has a number too
            arrays["sample"] = np.arange(block.start, block.stop)
        arrays |= {name: piece.whole() for name, piece in block.identities.items()}
        if self.stream.row_filter.shortens and not passed.all():
            arrays = {name: values[passed] for name, values in arrays.items()}
        return arrays | {name: each.result() for name, each in running.items()}


def _places(rows: Rows, block: Block) -> slice | np.ndarray:
    """Where these rows lie in their block: a slice if none lies between, since that is quicker."""
    if len(rows) and rows.ids[-1] - rows.ids[0] < len(rows):
        return slice(rows.ids[0] - block.start, rows.ids[-1] + 1 - block.start)
    return rows.ids - block.start


def counts_as_a_read(part: slice) -> bool:
    """Whether these blocks are all, or the last of `PARTS`, which together are nearly a read."""
    return part in (ALL_BLOCKS, PARTS[-1])


def bad_value(row: int, column: int, names: Sequence[str] | None, infinite: bool) -> InputError:
    """The error for a NaN or an infinity in X."""
    place = f"row {row}, column {column}" + (f" ({names[column]!r})" if names else "")
    if infinite:
        return InputError(f"X holds infinity in {place}.")
    return InputError(
        f"X holds NaN in {place}. For data with missing values, use `missing='ignore'`, which "
        "leaves them out of the error, or else `missing='drop'` or `missing='mean'`."
    )


def no_row_left(gaps: np.ndarray, n: int, names: Sequence[str] | None) -> InputError:
    """The error for `n` rows that were all dropped. `gaps` counts the NaN in each column."""
    column = int(gaps.argmax())
    cause = "In all of them an attribute or the weight is missing, or the group is new."
    if gaps[column]:
        name = repr(names[column]) if names else column
        share = "every row" if gaps[column] == n else f"{gaps[column]:,} of the {n:,} rows"
        cause = f"Column {name} of X is missing in {share}; leave it out."
    return InputError(f"No row is left: every one has a missing value. {cause}")


def missing_attribute(name: str, row: int) -> InputError:
    """The error for a row that lacks an attribute."""
    return InputError(
        f"The attribute {name!r} is missing in row {row}. It is never filled in; "
        "`missing='drop'` leaves such rows out."
    )


def _changed(block: Block) -> DataChangedError:
    return DataChangedError(
        f"The data have changed since they were first read, in rows {block.start:,} to "
        f"{block.stop - 1:,}: values were rewritten, or chunks have vanished."
    )
