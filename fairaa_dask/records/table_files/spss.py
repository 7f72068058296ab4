"""Writing a table as an SPSS file, whose variables have the columns' names as their labels."""

import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from fairaa_dask.errors import required
from fairaa_dask.records.table_files.about import About
from fairaa_dask.records.table_files.cells import as_cells

_KEYWORDS = ("all", "and", "by", "eq", "ge", "gt", "le", "lt", "ne", "not", "or", "to", "with")
_STEM_BYTES = 56
"""A name may have 64 bytes. The rest is kept for a number that tells equal names apart."""
_NOTE_BYTES = 80
"""The length of a line in the file's documents."""


def write_spss(tables: Iterator[pa.Table], path: Path, about: About) -> None:
    """Write a .sav file, for which pyreadstat needs the whole table in memory."""
    import pyreadstat

    table = as_cells(pa.concat_tables(tables))
    renamed = table.rename_columns(_variable_names(table.column_names))
    formats = {x.name: "F15.0" for x in renamed.schema if pa.types.is_integer(x.type)}
    formats |= {x.name: "F12.4" for x in renamed.schema if pa.types.is_floating(x.type)}
    try:
        pyreadstat.write_sav(
            renamed.to_pandas(),
            path,
            file_label=about.identity.line() if about.identity else "",
            column_labels=table.column_names,
            note=[part for line in about.lines for part in _wrapped(line)],
            variable_format=formats,
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise OSError(str(error)) from error


def spss_names(path: Path) -> list[str]:
    """Return the names of the variables in an SPSS file."""
    pyreadstat = required("pyreadstat", "spss", f"Replacing {path}")
    return list(pyreadstat.read_sav(path, metadataonly=True)[1].column_names)


def _variable_names(columns: Sequence[str]) -> list[str]:
    """Return a name for each column that SPSS accepts, and that differs in more than its case."""
    names, taken = [], set(_KEYWORDS)
    for column in columns:
        stem = "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", column)))
        stem = stem if stem[:1].isalpha() else f"v{stem}"
        stem = stem.encode()[:_STEM_BYTES].decode(errors="ignore").rstrip("_")
        choices = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
        names.append(next(name for name in choices if name.casefold() not in taken))
        taken.add(names[-1].casefold())
    return names


def _wrapped(line: str) -> list[str]:
    return textwrap.wrap(line, _NOTE_BYTES // max(len(letter.encode()) for letter in line))
