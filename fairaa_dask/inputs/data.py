"""The data of one fit, cut into spans of rows, and how a task turns a span into slabs."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from fairaa_dask.errors import InputError, InputTypeError
from fairaa_dask.inputs.arrays import Piece, RowArray
from fairaa_dask.inputs.attributes import Attribute, AttributeColumn, encode
from fairaa_dask.inputs.grids import CellLabels, Grid
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.settings import setting

_SPAN_ROWS = 2**18
_SLAB_BYTES, _SLAB_ROWS = 2**21, (32, 8192)


@dataclass(frozen=True)
class Provenance:
    """What a result must remember of its source, to read new rows in the same terms."""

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
    """A converted table's `Recipe`, as JSON."""
    conversion: Mapping[str, Any] | None = None
    """A converted table's `Conversion`, as JSON."""

    @classmethod
    def named(cls, sensitive: Sequence[str], weights: Any, **others: Any) -> Self:
        """For attributes that were found by name, and `weights` that are a name or values."""
        return cls(tuple(sensitive), weights if isinstance(weights, str) else None, **others)

    @property
    def columns_beside(self) -> list[str]:
        """The names of the columns that were taken for attributes and weights."""
        return [name for name in (*self.sensitive, self.weights) if name]

    @property
    def has_gaps(self) -> bool:
        """Whether the data are a table whose gaps were left as NaN, for the fit to fill."""
        return bool(self.conversion and self.conversion.get("gaps_kept"))


@dataclass(frozen=True, eq=False)
class Data:
    """X and the arrays that run beside it."""

    X: RowArray
    attributes: tuple[AttributeColumn, ...] = ()
    weights: RowArray | None = None
    feature_names: tuple[str, ...] | None = None
    identities: Mapping[str, RowArray] = field(default_factory=dict)
    """What names each row. It is copied to the result beside S."""
    feature_weights: np.ndarray | None = None
    """Each column's weight in the squared error."""
    mask_empty_columns: bool = False
    """Whether a column that is missing in every row is left out, as land is in a sea field."""
    provenance: Provenance = Provenance()
    grid: Grid | None = None
    identity_attrs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Such as the units of a time coordinate."""
    sources: tuple[RowArray, ...] = ()
    """The stored arrays behind those above that are views."""
    shuffled: bool = False
    """Whether the rows are in an order that the user's own read of X need not repeat."""

    @property
    def column_labels(self) -> Sequence[str] | None:
        """What a message calls each column."""
        return self.feature_names or (CellLabels(self.grid) if self.grid else None)

    @property
    def dtype(self) -> np.dtype:
        """What slabs are held in. Sums are float64 either way."""
        single = self.X.dtype.kind == "f" and self.X.dtype.itemsize <= 4
        return np.dtype(np.float32 if single else np.float64)

    @property
    def arrays(self) -> list[RowArray]:
        weights = [] if self.weights is None else [self.weights]
        return [self.X, *(column.values for column in self.attributes), *weights, *self.sources]

    @cached_property
    def edges(self) -> tuple[int, ...]:
        """Where the spans begin and end. They depend on X's shape, dtype and chunks alone, so that
        every run adds up the same numbers in the same order."""
        return span_edges(self.X.shape, self.dtype.itemsize, self.X.row_chunks)


def span_rows(shape: tuple[int, ...], itemsize: int) -> int:
    """Enough rows to dwarf a task's overhead, yet enough spans to share out small data."""
    row_bytes, most = math.prod(shape[1:]) * itemsize, setting("span-bytes")
    size = min(most, max(most // 16, shape[0] * row_bytes // 8))
    return max(1, min(_SPAN_ROWS, size // row_bytes))


def span_edges(
    shape: tuple[int, ...], itemsize: int, chunks: int | tuple[int, ...]
) -> tuple[int, ...]:
    n, target = shape[0], span_rows(shape, itemsize)
    if isinstance(chunks, int):
        return (*range(0, n, chunks * max(1, target // chunks)), n)
    edges = [0]
    for start, stop in itertools.pairwise([0, *itertools.accumulate(chunks)]):
        if stop - edges[-1] > target and edges[-1] < start < stop:
            edges.append(start)
    return (*edges, n)


@dataclass(frozen=True, eq=False)
class Decoder:
    """Turns the pieces of a span into rows of numbers."""

    dtype: np.dtype
    attributes: tuple[Attribute, ...]
    labels: tuple[tuple[Any, ...] | None, ...]
    slab_rows: int

    @classmethod
    def of(cls, data: Data, attributes: tuple[Attribute, ...]) -> "Decoder":
        fitting = _SLAB_BYTES // (data.X.shape[1] * data.dtype.itemsize)
        labels = tuple(column.labels for column in data.attributes)
        return cls(data.dtype, attributes, labels, int(np.clip(fitting, *_SLAB_ROWS)))

    def slabs(self, span: "Span") -> Iterator[Rows]:
        """The span's rows. A slab's X may be overwritten by the next."""
        z = np.empty((len(span), len(self.attributes)))
        for u, (attribute, piece) in enumerate(zip(self.attributes, span.attributes, strict=True)):
            z[:, u] = encode(attribute, piece.whole(), self.labels[u])
        w = span.read_weights()
        ids, start = np.arange(span.start, span.stop), 0
        assert span.X is not None
        for X in span.X.slabs(self.slab_rows):
            rows = slice(start, start + len(X))
            yield Rows(ids[rows], numbers(X, self.dtype, "X"), z[rows], w[rows])
            start = rows.stop
        if start != len(span):
            raise InputError(
                f"A chunk of X has {start:,} rows where its Dask array promises {len(span):,}."
            )


@dataclass(frozen=True, eq=False)
class Span:
    """What one range of rows gives to a task."""

    index: int
    start: int
    stop: int
    X: Piece | None
    attributes: list[Piece]
    weights: Piece | None
    identities: dict[str, Piece]

    def __len__(self) -> int:
        return self.stop - self.start

    def read_weights(self) -> np.ndarray:
        if self.weights is None:
            return np.ones(len(self))
        return numbers(self.weights.whole(), np.dtype(np.float64), "The weights")


def numbers(values: np.ndarray, dtype: np.dtype, what: str) -> np.ndarray:
    try:
        return np.ascontiguousarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"{what} must hold numbers: {error}") from error


def map_arrays(data: Data, change: Callable[[RowArray], RowArray]) -> dict[str, Any]:
    """The fields of `data` that hold arrays other than X, with `change` applied to each."""
    return {
        "attributes": tuple(
            AttributeColumn(column.name, change(column.values), column.floats, column.labels)
            for column in data.attributes
        ),
        "weights": None if data.weights is None else change(data.weights),
        "identities": {name: change(array) for name, array in data.identities.items()},
    }
