"""`Data`, the one form that every input takes, and how it is cut up for reading.

A block is the range of rows that one task reads. A slab is the part of a block that the task holds
as numbers at one time.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, issparse

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.inputs.arrays import Bounds, Piece, RowArray, edges_by_entries
from fairaa_dask.inputs.attributes import Attribute, AttributeColumn, encode, may_be_rounded
from fairaa_dask.inputs.encoder import ROUNDING, Encoder, logged
from fairaa_dask.inputs.encoder.codebook import Codebook
from fairaa_dask.inputs.encoder.codes import DeclaredCodes
from fairaa_dask.inputs.grids import CellLabels, Grid
from fairaa_dask.inputs.row_keys import RowKeys
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.settings import setting

_MAX_BLOCK_ROWS = 2**18
"""Bounds what a task holds for each row besides X, such as S, when X has few columns."""
_BLOCKS_OF_SMALL_DATA = 8
"""Small data are cut into this many blocks, so that several threads have work."""
_BLOCK_SIZE_RANGE = 16
"""No block is cut below this fraction of the budget, where a task's overhead would show."""
_SLAB_BYTES = 2**21
"""A slab should stay in the processor's cache while every scan of a pass reads it."""
_MIN_SLAB_ROWS = 32
"""Fewer rows of a wide X would make the matrix products slow."""
MAX_SLAB_ROWS = 8192
"""Bounds the buffers that hold some values for each row of a slab."""
_SPARSE_COLUMNS = 256
_SPARSE_DENSITY = 0.3
"""A sparse X with fewer columns, or with a larger share of non-zeros, is quicker made dense."""
_INDEX_BYTES = 4


@dataclass(frozen=True)
class Provenance:
    """Holds what a result must remember of its source, to read new rows in the same terms."""

    sensitive: tuple[str, ...] = ()
    """The names by which the attributes were found in the data, if they were."""
    weights: str | None = None
    """The name by which the row weights were found."""
    weights_given: Mapping[str, str | bool] | None = None
    """For each argument of `fit` that takes weights, a name or whether it had values."""
    column_labels: tuple[str, ...] | None = None
    """A frame's labels if they are not all text, and so are no feature names."""
    times: tuple[str, ...] = ()
    """The attributes that were given as times, and not as numbers."""
    table: Mapping[str, Any] | None = None
    """A converted table's `Encoder`, as JSON."""
    conversion: Mapping[str, Any] | None = None
    """A converted table's `Conversion`, as JSON."""

    @classmethod
    def named(cls, sensitive: Sequence[str], weights: Any, **others: Any) -> Self:
        """Record the names of the attributes, and of `weights` if that is a name."""
        return cls(tuple(sensitive), weights if isinstance(weights, str) else None, **others)

    @property
    def columns_beside(self) -> list[str]:
        """The names of the columns that were taken for attributes and weights."""
        return [name for name in (*self.sensitive, self.weights) if name]

    @cached_property
    def encoder(self) -> Encoder | None:
        """How the data's columns became features, if they were a table."""
        return Encoder.from_json(self.table) if self.table else None

    @cached_property
    def codebook(self) -> Codebook:
        """The labels by which a person knows the columns and their values."""
        return self.encoder.codebook if self.encoder else Codebook()

    @property
    def one_hot(self) -> list[slice]:
        """The columns of X that each categorical column of a table became."""
        return self.encoder.one_hot if self.encoder else []

    def unused(self, X: Any) -> list[Any]:
        """List the labels of a frame's columns of which the encoder makes no feature."""
        used = set(self.encoder.columns) if self.encoder else None
        return [x for x in getattr(X, "columns", ()) if used and str(x) not in used]

    @property
    def has_gaps(self) -> bool:
        """Whether the data are a table whose gaps were left as NaN, for the fit to fill."""
        return bool(self.conversion and self.conversion.get("gaps_kept"))


@dataclass(frozen=True, eq=False)
class Data:
    """Holds X, of shape (n, d), with its attributes, weights and identities, each of shape (n,)."""

    X: RowArray
    attributes: tuple[AttributeColumn, ...] = ()
    weights: RowArray | None = None
    feature_names: tuple[str, ...] | None = None
    identities: Mapping[str, RowArray] = field(default_factory=dict)
    """The indexes and coordinates that name the rows. They are copied to the result beside S."""
    feature_weights: np.ndarray | None = None
    """Each column's weight in the squared error."""
    log: tuple[int, ...] = ()
    """The columns that are read as their signed logarithm."""
    na: DeclaredCodes = field(default_factory=DeclaredCodes)
    """The numbers of X that are read as NaN."""
    mask_empty_columns: bool = False
    """Whether a column that is missing in every row is left out, as land is in a sea field."""
    has_missing_calls: bool = False
    """Whether the format marks missing entries, as PLINK's does, so that gaps are no mistake."""
    provenance: Provenance = Provenance()
    grid: Grid | None = None
    identity_attrs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The metadata of each identity, such as the units of a time coordinate."""
    sources: tuple[RowArray, ...] = ()
    """The stored arrays behind those above that are views."""
    shuffled: bool = False
    """Whether the rows are in an order that the user's own read of X need not repeat."""
    row_keys: RowKeys | None = None
    """What makes each row's key from its identity, if reads are to give one."""
    block_bytes: int = field(default_factory=lambda: setting("span-bytes"))
    """The most of X that a block should hold. It is fixed, since checksums are kept by block."""
    stream_bytes: int = field(default_factory=lambda: setting("stream-bytes"))
    """The most of X that a task may decode to get at one row. Beyond it, X is copied first."""

    @property
    def column_labels(self) -> Sequence[str] | None:
        """The name that a message gives each of the d columns, if they have names."""
        return self.feature_names or (CellLabels(self.grid) if self.grid else None)

    @property
    def dtype(self) -> np.dtype:
        """The type that slabs are held in. Sums are float64 either way."""
        single = self.X.dtype.kind == "f" and self.X.dtype.itemsize <= 4
        return np.dtype(np.float32 if single else np.float64)

    @property
    def precision(self) -> np.ndarray:
        """The share of each column's size, (d,), that is rounding in less than double precision."""
        narrow = self.dtype == np.float32
        precision = np.full(self.X.shape[1], np.finfo(self.X.dtype).eps if narrow else 0.0, float)
        if (encoder := self.provenance.encoder) and encoder.constant:
            precision[np.isin(self.feature_names or encoder.features, encoder.constant)] = ROUNDING
        return precision

    @property
    def arrays(self) -> list[RowArray]:
        """X, the attributes, the weights and the stored arrays behind them."""
        weights = [] if self.weights is None else [self.weights]
        return [self.X, *(column.values for column in self.attributes), *weights, *self.sources]

    @property
    def streams(self) -> bool:
        """Whether tasks can read X by rows as it is chunked, without a copy."""
        return self.X.streams(self.stream_bytes)

    @property
    def entries(self) -> int:
        """The values of X that a read goes through: all of them, or those of `sparse` rows."""
        starts, size = self.X.row_starts, math.prod(self.X.shape)
        if starts is None or self.X.shape[1] < _SPARSE_COLUMNS:
            return size
        return int(starts[-1]) if starts[-1] <= _SPARSE_DENSITY * size else size

    @property
    def sparse(self) -> bool:
        """Whether reads keep X sparse, for the scans that can take it so."""
        return self.entries < math.prod(self.X.shape)

    @property
    def block_rows(self) -> int:
        """The rows to aim for in a block of dense rows."""
        row_bytes = math.prod(self.X.shape[1:]) * self.dtype.itemsize
        return max(1, min(_MAX_BLOCK_ROWS, self._per_block(self.X.shape[0], row_bytes)))

    def _per_block(self, count: int, size: int) -> int:
        """How many of `count` items of `size` bytes make a block.

        They are many beside a task's overhead, and few enough to share out.
        """
        share = count * size // _BLOCKS_OF_SMALL_DATA
        return min(self.block_bytes, max(self.block_bytes // _BLOCK_SIZE_RANGE, share)) // size

    @cached_property
    def edges(self) -> tuple[int, ...]:
        """The first row of each block, and then n.

        They depend on `block_bytes` and on X's shape, dtype and chunks alone, or on where its
        non-zeros are, so that every run adds up the same numbers in the same order.
        """
        if self.sparse and self.X.row_starts is not None:
            entries = self._per_block(self.entries, self.dtype.itemsize + _INDEX_BYTES)
            return tuple(edges_by_entries(self.X.row_starts, entries, _MAX_BLOCK_ROWS))
        n, target, chunks = self.X.shape[0], self.block_rows, self.X.row_chunks
        if isinstance(chunks, int):
            return (*range(0, n, chunks * max(1, target // chunks)), n)
        edges = [0]
        for start, stop in itertools.pairwise([0, *itertools.accumulate(chunks)]):
            if stop - edges[-1] > target and edges[-1] < start < stop:
                edges.append(start)
        return (*edges, n)

    def with_na(self, na: Sequence[Any] | None) -> Self:
        """Return these data with the codes in `na` as gaps. A table has had its own read so."""
        if not na or self.provenance.table:
            return self
        return replace(self, na=self.na.adding(na, self.feature_names, self.X.shape[1]))

    def map_beside(self, change: Callable[[RowArray], RowArray]) -> Self:
        """Return these data with `change` applied to the attributes, weights and identities."""
        return replace(
            self,
            attributes=tuple(replace(z, values=change(z.values)) for z in self.attributes),
            weights=None if self.weights is None else change(self.weights),
            identities={name: change(array) for name, array in self.identities.items()},
        )


@dataclass(frozen=True, eq=False)
class Decoder:
    """Turns the pieces of a block into slabs of numbers, inside a task."""

    dtype: np.dtype
    attributes: tuple[Attribute, ...]
    forms: tuple[tuple[tuple[Any, ...] | None, bool], ...]
    """The `labels` and `floats` of each attribute's column."""
    slab_rows: int
    row_keys: RowKeys | None
    log: tuple[int, ...]
    na: DeclaredCodes
    sparse: bool = False
    """Whether slabs stay CSR arrays. Those with a gap or an infinity are made dense even so."""

    @classmethod
    def of(cls, data: Data, attributes: tuple[Attribute, ...], sparse: bool = False) -> "Decoder":
        """Make the decoder for `data`, whose attribute columns are coded as `attributes` say.

        With `sparse`, it keeps the slabs of sparse data sparse.
        """
        fitting = _SLAB_BYTES // (data.X.shape[1] * data.dtype.itemsize)
        rows = int(np.clip(fitting, _MIN_SLAB_ROWS, MAX_SLAB_ROWS))
        forms = tuple((column.labels, column.floats) for column in data.attributes)
        sparse = sparse and data.sparse
        return cls(data.dtype, attributes, forms, rows, data.row_keys, data.log, data.na, sparse)

    def slabs(self, block: "Block") -> Iterator[Rows]:
        """Yield the block's rows, a slab at a time. A slab's X may be overwritten by the next."""
        z = np.empty((len(block), len(self.attributes)))
        for u, (attribute, piece) in enumerate(zip(self.attributes, block.attributes, strict=True)):
            values, (labels, floats) = piece.whole(), self.forms[u]
            if attribute.groups and not floats and may_be_rounded(values):
                raise InputError(
                    f"The attribute {attribute.name!r} has integer codes of 2**53 or more. They "
                    "became floats when missing values were masked, which may merge groups. Give "
                    "the groups smaller codes or text labels."
                )
            z[:, u] = encode(attribute, values, labels)
        w, keys = block.read_weights(), None
        if self.row_keys:
            keys = self.row_keys({x: block.identities[x].whole() for x in self.row_keys.attrs})
        ids, start = np.arange(block.start, block.stop), 0
        assert block.X is not None
        for X in self._features(block.X):
            rows = slice(start, start + X.shape[0])
            yield Rows(ids[rows], X, z[rows], w[rows], None if keys is None else keys[rows])
            start = rows.stop
        if start != len(block):
            raise InputError(
                f"A chunk of X has {start:,} rows where its Dask array promises {len(block):,}."
            )

    def slabs_with_gaps(self, piece: Piece, rows: int) -> Iterator[Any]:
        """Yield X as it is stored, at most `rows` at a time, but with NaN for the codes in `na`."""
        return self.na.as_gaps(piece.slabs(rows), self.dtype, self.slab_rows)

    def _features(self, piece: Piece) -> Iterator[Any]:
        """Yield the slabs of X as numbers, with the logarithm taken where it was asked for."""
        for X in self.slabs_with_gaps(piece, MAX_SLAB_ROWS if self.sparse else self.slab_rows):
            if not issparse(X):
                yield logged(numbers(X, self.dtype, "X"), self.log)
                continue
            X = _sparse_numbers(X, self.dtype, self.log)
            if self.sparse and np.isfinite(X.data).all():
                yield X
            else:
                for start in range(0, X.shape[0], self.slab_rows):
                    yield X[start : start + self.slab_rows].toarray()


@dataclass(frozen=True, eq=False)
class Block:
    """Holds the pieces of one range of rows, as a task receives them."""

    index: int
    start: int
    stop: int
    X: Piece | None
    attributes: list[Piece]
    weights: Piece | None
    identities: dict[str, Piece]

    def __len__(self) -> int:
        return self.stop - self.start

    def fetching(self, fetcher: Executor) -> Self:
        """Return the block, whose pieces in remote storage are all requested at once."""
        return replace(
            self,
            X=self.X and self.X.fetching(fetcher),
            attributes=[each.fetching(fetcher) for each in self.attributes],
            weights=self.weights and self.weights.fetching(fetcher),
            identities={name: each.fetching(fetcher) for name, each in self.identities.items()},
        )

    def read_weights(self) -> np.ndarray:
        """Return the rows' weights, of shape (rows,), which are 1 if none were given."""
        if self.weights is None:
            return np.ones(len(self))
        return numbers(self.weights.whole(), np.dtype(np.float64), "The weights")


@dataclass(frozen=True, eq=False)
class BlockRun:
    """Holds the blocks of one task, array by array, since that is quicker to send."""

    numbers: range
    bounds: Sequence[Bounds]
    X: Sequence[Piece] | None
    attributes: list[Sequence[Piece]]
    weights: Sequence[Piece] | None
    identities: dict[str, Sequence[Piece]]

    def blocks(self) -> list[Block]:
        return [
            Block(
                number,
                *self.bounds[i],
                self.X[i] if self.X else None,
                [each[i] for each in self.attributes],
                self.weights[i] if self.weights else None,
                {name: each[i] for name, each in self.identities.items()},
            )
            for i, number in enumerate(self.numbers)
        ]


def _sparse_numbers(X: Any, dtype: np.dtype, log: Sequence[int]) -> Any:
    """Return a CSR slab in `dtype`, with no entry stored twice, and the columns `log` logged."""
    X = csr_array((numbers(X.data, dtype, "X"), X.indices, X.indptr), X.shape)
    if not X.has_canonical_format:
        X = X + csr_array(X.shape, dtype=dtype)  # unlike `sum_duplicates`, it need not sort
    if log:
        values = np.where(np.isin(X.indices, log), logged(X.data[:, None], [0])[:, 0], X.data)
        X = csr_array((values, X.indices, X.indptr), X.shape)
    return X


def numbers(values: np.ndarray, dtype: np.dtype, what: str) -> np.ndarray:
    """Return `values` as a contiguous array of `dtype`. An error calls them `what`."""
    try:
        return np.ascontiguousarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"{what} must hold numbers: {error}") from error
