"""Delimited text: its `rows`, the `headers` above its data, the `footers` below, and the `body`."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import pyarrow as pa

from fairaa_dask.errors import InputError, option
from fairaa_dask.inputs.encoder import Encoder, Form, fold
from fairaa_dask.inputs.encoder.entries import Entries, Spelling
from fairaa_dask.inputs.encoder.entries.numbers import EntryCounts
from fairaa_dask.inputs.encoder.metadata import ColumnMetadata
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.selection import may_be_pattern
from fairaa_dask.inputs.tables.source import Source, TableFile
from fairaa_dask.inputs.tables.text.body import Body
from fairaa_dask.inputs.tables.text.footers import find_footer
from fairaa_dask.inputs.tables.text.headers import find_header, given_header
from fairaa_dask.inputs.tables.text.rows import commonest, first_lines, separator, split


@dataclass(frozen=True, kw_only=True)
class TextSource(Source):
    """A file of delimited text."""

    body: Body

    @property
    def separator(self) -> str:
        return self.body.sep

    def records(
        self, numbers: Collection[int], texts: Collection[int], rows: int
    ) -> Iterator[dict[int, pa.Array]]:
        return self.body.records(numbers, texts, rows, self.spelling)


def open_delimited(
    file: TableFile, options: TableOptions, encoder: Encoder | None, copy: Path
) -> TextSource:
    """Open a text file, using an option that an encoder remembers only if the file needs it.

    A new file need not be saved like the first: a remembered `skip_rows` would cost a file without
    a title its first rows.
    """
    if encoder is None:
        named = (*options.columns, *options.exclude, *options.categorical, *options.sensitive)
        names = (*named, *options.ordinal, options.id, options.weights)
        return _open(
            file, options, [x for x in names if x and x != "auto" and not may_be_pattern(x)]
        )
    wanted = [*encoder.numeric, *(column.column for column in encoder.categorical)]
    # An ID that had no name tells which row of a header gave the model its names.
    sought = [*wanted, *re.findall(r"^column [0-9]+$", encoder.id or "")]
    opened, errors = [], []
    for form in _forms(options, encoder.form):
        try:
            opened.append(source := _open(file, form, sought))
        except InputError as error:
            errors.append(error)
            continue
        if all(name in source for name in wanted) and _starts_with_data(source, encoder):
            if form.names and form.skip_rows is None and (skipped := encoder.form.skip_rows):
                warning = (
                    f"The fit used {option('skip_rows', skipped)}, but {file} does not seem to "
                    "need it. If it does, give that option."
                )
                return replace(source, warnings=(*source.warnings, warning))
            return source
    if not opened:
        raise errors[0]
    # The closest reading gives the most telling error later on.
    return max(opened, key=lambda source: sum(name in source for name in wanted))


def _forms(given: TableOptions, remembered: Form) -> Iterator[TableOptions]:
    """Yield the options that were given, with more and more of the remembered ones for the rest."""
    choices = (
        [given.encoding or remembered.encoding, given.encoding],
        [given.names, given.names or remembered.names],
        [None, remembered.skip_rows] if given.skip_rows is None else [given.skip_rows],
        [given.sep, given.sep or remembered.sep],
    )
    for encoding, names, skip_rows, sep in dict.fromkeys(product(*choices)):
        yield replace(given, encoding=encoding, names=names, skip_rows=skip_rows, sep=sep)


def _starts_with_data(source: Source, encoder: Encoder) -> bool:
    """Whether the first row is data. One number makes it so, and a word beside it is an error."""
    numeric = [name for name in encoder.numeric if name not in encoder.ordinal]
    first = [text for name in numeric for text in source.first_values(name)[:1].to_pylist()]
    counts = EntryCounts()
    counts.read(Entries.of(pa.array(first, pa.string()), source.spelling), source, 0)
    return bool(counts.numbers or counts.lookalikes or not counts.words)


def _open(file: TableFile, options: TableOptions, wanted: Sequence[str]) -> TextSource:
    """Find the separator, the header and the footer, and refuse what is ambiguous.

    `wanted` are column names that the user gave: a row that holds them is surely a header.
    """
    encoding, above = None if options.is_utf8 else options.encoding, options.skip_rows or 0
    lines = first_lines(file, encoding, above)
    sep = options.sep or separator(file, lines)
    if not (rows := list(split(lines, sep, above))):
        below = f" below the {above} lines that `skip_rows` skips" if above else ""
        raise InputError(f"{file} is empty{below}.")
    file.check_width(max(row.reach for row in rows))
    if options.names:
        header = given_header(file, rows, options.names)
    else:
        header = find_header(file, rows, options, wanted)
    names, head = header.names, [row for row in rows if row.start >= header.skip]
    fields = max(len(names), commonest(len(row.fields) for row in head))
    body = Body(file, encoding, sep, len(names), fields, header.skip)
    if footer := find_footer(body, head):
        body = replace(body, end=footer.start)
        head = [row for row in head if row.start < footer.start]
    described = zip(names, header.descriptions, strict=False)
    return TextSource(
        file=file,
        own_names=tuple(names),
        head=tuple(
            pa.array([row.fields[place] for row in head if place < len(row.fields)], pa.string())
            for place in range(len(names))
        ),
        spelling=Spelling(
            options.decimal or ".", options.na, "given" if options.decimal else "assumed"
        ),
        notes=(*header.notes, *([footer.note] if footer else [])),
        warnings=tuple(header.warnings),
        metadata={fold(name): ColumnMetadata(text) for name, text in described if text},
        body=body,
    )
