"""Writing a Stata or SPSS file as a Parquet file of text, which is then read like any other.

A variable with value labels keeps its codes where an option or a model takes it as a number, and
has its labels otherwise. Declared missing codes become gaps.
"""

import codecs
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.encoder.cells import Cells, Spelling, flags
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.wording import listed, shown
from fairaa_dask.inputs.tables.files import TableFile, require, wrong_encoding
from fairaa_dask.inputs.tables.source import Roles, check_width
from fairaa_dask.storage.format import reading

_BATCH_CELLS = 4_000_000
"""Bounds the memory. Each batch of a compressed SPSS file unpacks the rows before it again."""
_TIME_FORMAT = re.compile(r"%-?(t[cCdwmqhb]|d)|[AEJS]?DATE|[DM]?TIME|QYR|MOYR|WKYR|YMDHMS")
"""The display formats of Stata and SPSS for a number that stands for a date or a time."""
_EXACT_INTEGERS = 2**53


class _Variable:
    """One variable: how its values are spelled, and which of its value labels have occurred."""

    def __init__(self, name: str, meta: Any, roles: Roles, spelling: Spelling) -> None:
        self.name, self.spelling = name, spelling.in_column(name)
        self.is_number, self.is_named = roles.is_number(name), roles.names(name)
        self.is_single = meta.readstat_variable_types[name] == "float"
        self.is_text = meta.readstat_variable_types[name] == "string"
        self.time_format = _TIME_FORMAT.match(meta.original_variable_types[name] or "")
        self.labels = self._distinct(meta.variable_value_labels.get(name, {}))
        self.occurred: set[str] = set()
        self.has_unlabelled = False

    def _distinct(self, given: Mapping[Any, str]) -> dict[str, str]:
        """Map the text of each code to a label that no other code has."""
        # Stata's missing codes .a to .z are letters here, and never occur as values.
        given = {x: label for x, label in given.items() if isinstance(x, str) == self.is_text}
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
        if not pd.api.types.is_numeric_dtype(values):
            values = values.infer_objects()
        if not pd.api.types.is_numeric_dtype(values):
            return pa.array(values.astype("string"), pa.string())
        numbers = values.to_numpy(float)
        whole = (numbers == np.round(numbers)) & (np.abs(numbers) < _EXACT_INTEGERS)
        integers = pa.array(np.where(whole, numbers, 0).astype(np.int64))
        floats = pa.array(numbers.astype("f4" if self.is_single else "f8"), from_pandas=True)
        return pc.if_else(whole, integers.cast(pa.string()), floats.cast(pa.string()))

    def texts(self, values: pd.Series) -> pa.Array:
        """Return the cells of consecutive rows, with null where a value is missing."""
        texts = self._spelled(values)
        if self.time_format and pd.api.types.is_numeric_dtype(values):
            return pc.binary_join_element_wise(texts, f"in the format {self.time_format[0]}", " ")
        if not self.labels:
            return texts
        places = pc.index_in(texts, pa.array(list(self.labels)))
        labels = pa.array(list(self.labels.values())).take(places)
        labelled = flags(labels.is_valid())
        missing = Cells.of(texts, self.spelling).missing
        missing |= labelled & Cells.of(labels, self.spelling).missing
        self.occurred.update(texts.filter(labelled & ~missing).unique().to_pylist())
        self.has_unlabelled |= bool((~labelled & ~missing).any())
        if not self.is_named:
            # A label such as 10 must not make a numeric feature, which would later get the codes.
            labels = pc.binary_join_element_wise(texts, labels, " = ")
        return pc.if_else(missing, None, texts if self.is_number else pc.coalesce(labels, texts))

    @property
    def legend(self) -> str:
        """The labelled codes that occurred, for a message. The last are the likeliest gaps."""
        pairs = [f"{x} = {shown(label)}" for x, label in self.labels.items() if x in self.occurred]
        return ", ".join(pairs if len(pairs) <= 8 else [*pairs[:3], "…", *pairs[-4:]])


def write_variables(file: TableFile, options: TableOptions, roles: Roles, copy: Path) -> list[str]:
    """Write a Stata or SPSS file to `copy` as Parquet, and return warnings about its labels."""
    program = "Stata" if file.is_stata else "SPSS"
    require("pyreadstat", program.lower(), file)
    import pyreadstat

    reader = pyreadstat.read_dta if file.is_stata else pyreadstat.read_sav
    # The library knows iso8859-1, but not every alias of Python's, such as latin-1.
    encoding = options.encoding and codecs.lookup(options.encoding).name
    read = partial(reader, file.path, encoding=encoding)
    with reading(f"{file} as {program} data"):
        try:
            _, meta = read(metadataonly=True)
            check_width(file, len(meta.column_names))
            spelling = Spelling(na=options.na)
            names = list(filter(roles.may_use, meta.column_names)) or meta.column_names[:1]
            variables = {name: _Variable(name, meta, roles, spelling) for name in names}
            rows = _write(_frames(read, names), meta.column_names, variables, copy)
        except (UnicodeError, pyreadstat.ReadstatError) as error:
            if isinstance(error, UnicodeError) or "encoding" in str(error):
                raise wrong_encoding(file, options.encoding) from None
            raise
    if rows < (meta.number_rows or 0):
        raise StoreError(f"{file} is cut short: it has {rows:,} of its {meta.number_rows:,} rows.")
    labelled = [each for each in variables.values() if each.occurred and not each.is_text]
    _refuse_partly_labelled(file, labelled)
    return list(_codes_as_numbers(file, labelled))


def _frames(read: Callable[..., Any], names: list[str]) -> Iterator[pd.DataFrame]:
    """Yield the named variables in batches of rows."""
    size = _BATCH_CELLS // len(names)
    for offset in count(0, size):
        frame, _ = read(usecols=names, row_offset=offset, row_limit=size)
        if len(frame):
            yield frame
        if len(frame) < size:
            return


def _write(
    frames: Iterator[pd.DataFrame], names: list[str], used: Mapping[str, _Variable], copy: Path
) -> int:
    """Write a column for each name, which is empty unless it is used, and count the rows."""
    rows = 0
    with pq.ParquetWriter(copy, pa.schema([(name, pa.string()) for name in names])) as writer:
        for frame in frames:
            empty = pa.nulls(len(frame), pa.string())
            columns = [used[x].texts(frame[x]) if x in used else empty for x in names]
            writer.write_table(pa.table(columns, names=names))
            rows += len(frame)
    return rows


def _refuse_partly_labelled(file: TableFile, labelled: Sequence[_Variable]) -> None:
    """Refuse to guess whether 99 = "refused" among ages is a number, a gap or a category."""
    if doubtful := [each for each in labelled if each.has_unlabelled and not each.is_named]:
        first, *others = doubtful
        code = [x for x in first.labels if x in first.occurred][-1]
        also = f" The same holds for {listed(x.name for x in others)}." if others else ""
        raise InputError(
            f"In {file}, {first.name!r} has plain numbers and also the labelled {first.legend}. "
            f"If such a code marks a missing value, say so, as in --na {first.name}={code}. "
            "If it is a number like the others, name the features with --columns. Or give the "
            f"variable to --categorical or --exclude.{also}"
        )


def _codes_as_numbers(file: TableFile, labelled: Sequence[_Variable]) -> Iterator[str]:
    """Warn of labelled codes that count as numbers, once for variables with the same labels."""
    names = defaultdict(list)
    for each in labelled:
        if each.is_number:
            names[each.legend].append(each.name)
    for legend, found in names.items():
        yield (
            f"In {listed(found)} of {file}, labelled codes are used as numbers: {legend}. "
            "If one marks a missing value, say --na COLUMN=CODE."
        )
