"""An opened file, and the roles that its columns are known to have before it is read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, takewhile

import pyarrow as pa

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.attributes.kinds import kind_of
from fairaa_dask.inputs.encoder.entries import Spelling
from fairaa_dask.inputs.encoder.metadata import ColumnMetadata
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.selection import selected
from fairaa_dask.inputs.encoder.table import Table
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.inputs.recipe import Recipe, fold, tidy
from fairaa_dask.inputs.tables.files import TableFile

MAX_COLUMNS = 10_000
"""DuckDB holds 2,048 rows of every column at each step, which is gigabytes beyond this."""


@dataclass(frozen=True)
class Dialect:
    """The way in which a text file was saved."""

    sep: str
    skip: int
    """The lines above the first data row."""
    encoding: str | None
    """None for UTF-8."""
    spare: int
    """The empty fields that trailing separators add to a row."""
    needs_copy: bool
    """Whether DuckDB would misread the file as it stands."""
    end: int | None = None
    """The lines above the totals or notes that follow the data, if there are any."""


@dataclass(frozen=True)
class Source(Table):
    """A file with what its first rows tell: its columns, and how to parse the rest."""

    file: TableFile
    own_names: tuple[str, ...]
    """The columns that the file itself holds. A column without a name has an empty one."""
    head: tuple[pa.Array, ...]
    """The first rows of those columns, as text."""
    spelling: Spelling
    dialect: Dialect | None = None
    """None for Parquet."""
    types: tuple[str, ...] = ()
    """DuckDB's type for each column of a Parquet file."""
    origins: tuple[tuple[int, int | None], ...] = ()
    """For each column of a Parquet file, its place there, and its place in a list or None."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    plain_digits: bool = False
    """Whether the rows are known to hold no _ and no +, which spares a check of every cell."""
    metadata: Mapping[str, ColumnMetadata] = field(default_factory=dict)
    """What the file says of its columns, by folded name."""

    def __post_init__(self) -> None:
        counts = Counter(map(fold, self.names))
        if twice := [name for name in self.names if counts[fold(name)] > 1]:
            mend = "Rename them" + (", or give --names with --skip-rows 1" if self.dialect else "")
            raise InputError(f"{self.file} has columns of the same name: {listed(twice)}. {mend}.")

    @cached_property
    def names(self) -> list[str]:
        own = [tidy(name) or unnamed(place) for place, name in enumerate(self.own_names)]
        return own + [name for name, _ in self.constants]

    @cached_property
    def constants(self) -> list[tuple[str, str]]:
        """The columns that the file's folders give, with their values."""
        own = set(map(fold, self.own_names))
        return [(tidy(key), value) for key, value in self.file.partitions if fold(key) not in own]

    def __str__(self) -> str:
        return str(self.file)

    @property
    def separator(self) -> str | None:
        return self.dialect.sep if self.dialect else None

    def where(self, row: int) -> str:
        return where(self.file, row)

    def is_unnamed(self, name: str) -> bool:
        return self.own_names[self.place(name) : self.place(name) + 1] == ("",)

    def about(self, name: str) -> ColumnMetadata:
        """Return what the file says of a column, which may be nothing."""
        return self.metadata.get(fold(name), ColumnMetadata())

    def first_values(self, name: str) -> pa.Array:
        """Return a column's values in the first rows, as text."""
        place = self.place(name)
        if place < len(self.head):
            return self.head[place]
        return pa.array([self.constants[place - len(self.head)][1]])

    def elements(self, name: str) -> list[str]:
        """Return the columns that a name stands for: itself, or the elements of its lists."""
        names = (element_name(name, place) for place in count())
        return [name] if name in self else list(takewhile(self.__contains__, names)) or [name]

    def type_of(self, name: str) -> str:
        place = self.place(name)
        return self.types[place] if place < len(self.types) else "VARCHAR"


@dataclass(frozen=True)
class Roles:
    """What the options and a model say of the columns before a file is read, by folded name."""

    numbers: set[str]
    others: set[str]
    """The categories, the attributes that may be groups, and the ID."""
    excluded: set[str]
    is_complete: bool
    """Whether these are all the columns in use, and no other can prove to be a feature."""
    as_is: set[str]
    """The columns of which nothing may be inferred."""

    @classmethod
    def of(cls, options: TableOptions, recipe: Recipe | None, names: Sequence[str]) -> "Roles":
        """Gather the roles, for a file whose columns have these `names`."""
        numbers = [*selected(options.columns, names), options.weights]
        others = [*selected([*options.categorical, *options.ordinal], names), options.id]
        for name in selected(options.sensitive, names):
            continuous = kind_of(options.sensitive_kind, name) == "continuous"
            (numbers if continuous else others).append(name)
        if recipe is not None:
            numbers += recipe.numeric
            others += [recipe.id, *recipe.ordinal, *(each.column for each in recipe.categorical)]
            for each in recipe.sensitive:
                (numbers if each.kind == "continuous" else others).append(each.column)
        excluded = set(map(fold, selected(options.exclude, names)))
        kept = [{fold(name) for name in each if name} for each in (numbers, others)]
        # A recipe has what its fit inferred.
        as_is = selected(options.as_is, names) if options.infers and not recipe else names
        return cls(
            kept[0] - kept[1],
            kept[1],
            excluded,
            bool(recipe or options.columns),
            set(map(fold, as_is)),
        )

    def is_number(self, name: str) -> bool:
        return fold(name) in self.numbers

    def names(self, name: str) -> bool:
        """Whether the column is given a role."""
        return self.is_number(name) or fold(name) in self.others

    def may_infer(self, name: str) -> bool:
        """Whether a column's labels may make it a scale, and its codes gaps."""
        return fold(name) not in self.as_is

    def may_use(self, name: str) -> bool:
        return self.names(name) or not (self.is_complete or fold(name) in self.excluded)


def unnamed(place: int) -> str:
    """Return what a column without a name is called, from its 0-based index."""
    return f"column {place + 1}"


def element_name(column: str, place: int) -> str:
    """Return what an element of a column's lists is called, from its 0-based index."""
    return f"{column}[{place}]"


def check_width(file: TableFile, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{file} has {width:,} columns, and a table may have {MAX_COLUMNS:,}. "
            "Store wider data as Zarr or NetCDF."
        )


def where(file: TableFile, row: int) -> str:
    """Describe a 0-based data row for a message, which counts from 1."""
    return f"data row {row + 1:,} of {file}"
