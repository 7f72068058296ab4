"""Reading a Parquet column of equally long lists, such as an embedding, as one column an element.

The elements of `embedding` are called embedding[0], embedding[1], and so on.
"""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.encoder.plan import first_counts
from fairaa_dask.inputs.encoder.table import NUMERIC_TYPE
from fairaa_dask.inputs.encoder.wording import listed
from fairaa_dask.inputs.recipe import Recipe, fold
from fairaa_dask.inputs.tables.source import Roles, Source, check_width, element_name, where
from fairaa_dask.storage.format import reading

_LIST_TYPE = re.compile(rf"(?P<element>{NUMERIC_TYPE.pattern})\[[0-9]*\]")
_BATCH_ROWS = 1_000
"""Bounds the memory of the check of the lengths, even for the longest lists."""
_BUFFER_BYTES = 2**20
"""Without a buffer, Arrow holds a whole row group's column."""


def with_elements(source: Source, roles: Roles, recipe: Recipe | None, *, guess: bool) -> Source:
    """Replace each column of lists that holds features with the columns of its elements.

    With `guess`, a column of lists that nobody named holds them if no other column is numeric.
    """
    kinds = zip(source.names, map(_LIST_TYPE.fullmatch, source.types), strict=False)
    lists = {name: kind["element"] for name, kind in kinds if kind}
    absent = [name for name in (recipe.numeric if recipe else ()) if name not in source]
    fitted = {fold(name.rpartition("[")[0]) for name in absent}
    chosen = [name for name in lists if roles.is_number(name) or fold(name) in fitted]
    chosen = [name for name in chosen if fold(name) not in roles.excluded]
    if guess and lists and not _has_numeric_feature(source, roles):
        chosen = [name for name in lists if roles.may_use(name) and not roles.names(name)]
        if len(chosen) > 1:
            raise InputError(
                f"{source.file} has several columns of lists: {listed(chosen)}. "
                "Name the features with --columns."
            )
    if not chosen:
        return source
    columns: list[tuple[str, pa.Array, str, tuple[int, int | None]]] = []
    for place, name in enumerate(source.names[: len(source.own_names)]):
        if name not in chosen:
            own = source.own_names[place], source.head[place], source.types[place]
            columns.append((*own, (place, None)))
            continue
        length, first = _length_and_first(source, place)
        check_width(source.file, len(columns) + length)
        if recipe is not None:
            _check_as_fitted(source, name, length, recipe)
        columns += [
            (element_name(name, n), first.slice(n, 1), lists[name], (place, n))
            for n in range(length)
        ]
    names, head, types, origins = zip(*columns, strict=True)
    return replace(source, own_names=names, head=head, types=types, origins=origins)


def _has_numeric_feature(source: Source, roles: Roles) -> bool:
    """Whether any column with a name and without a role seems numeric from its first rows."""
    named = (
        name for name in source.names if not (source.is_unnamed(name) or source.about(name).origin)
    )
    free = (name for name in named if roles.may_use(name) and not roles.names(name))
    return any(first_counts([source], name).is_numeric for name in free)


def _length_and_first(source: Source, place: int) -> tuple[int, pa.Array]:
    """Return the one length of a column's lists, and the first list that is not null, as text."""
    name, start, first = source.names[place], 0, None
    with reading(f"{source.file} as Parquet"), source.file.path.open("rb") as stream:
        parquet = pq.ParquetFile(
            stream, page_checksum_verification=True, buffer_size=_BUFFER_BYTES, pre_buffer=False
        )
        for batch in parquet.iter_batches(_BATCH_ROWS, columns=[source.own_names[place]]):
            rows = batch.column(0)
            if first is None and rows.null_count < len(rows):
                first = rows.drop_null()[0].values
            lengths = pc.list_value_length(rows)
            if (row := pc.index(pc.not_equal(lengths, len(first or ())), True).as_py()) >= 0:
                raise InputError(
                    f"The lists in {name!r} must be equally long to be features, but the first has "
                    f"{len(first or ()):,} values, and that in {where(source.file, start + row)} "
                    f"has {lengths[row].as_py():,}. A missing list must be null."
                )
            start += len(rows)
    if not first:
        raise InputError(f"The lists in {name!r} of {source.file} have no values.")
    return len(first), first.cast(pa.string())


def _check_as_fitted(source: Source, name: str, length: int, recipe: Recipe) -> None:
    """Refuse lists that are longer or shorter than those of the fit."""
    fitted = sum(fold(each).startswith(f"{fold(name)}[") for each in recipe.numeric)
    if fitted != length:
        raise InputError(
            f"The lists in {name!r} of {source.file} have {length:,} values, and the model was "
            f"fitted on {fitted:,}."
        )
