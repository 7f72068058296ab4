"""Putting the rows of a table that is larger than memory in an order that tells nothing."""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fairaa_dask.storage.files import attempting
from fairaa_dask.storage.leases import work_folder
from fairaa_dask.storage.locations import Location

_SORTED_BYTES = 2**26
"""The most of a table that is sorted in memory. A larger one is first split into files."""
_BITS = 6
"""This many bits of a row's key choose its file, which trades open files against further splits."""
_KEY_BITS = 64


def content_keys(table: pa.Table) -> np.ndarray:
    """Return a hash of each row, (rows,). An order by it tells no more than the rows do."""
    return pd.util.hash_pandas_object(table.to_pandas(), index=False).to_numpy()


def random_keys(table: pa.Table) -> np.ndarray:
    """Return a key for each row, (rows,), from the operating system and never from a seed."""
    return np.random.default_rng().integers(2**_KEY_BITS, size=len(table), dtype=np.uint64)


def shuffled(
    tables: Iterator[pa.Table], keys: Callable[[pa.Table], np.ndarray], work_dir: Location | None
) -> Iterator[pa.Table]:
    """Yield the rows of a stream of tables in the order of their `keys`."""
    keyed = (table.add_column(0, "key", [keys(table)]) for table in tables)
    with work_folder(work_dir) as folder, attempting(f"shuffle the rows in {folder} (`work_dir`)"):
        for table in _sorted(keyed, folder, _KEY_BITS):
            yield table.remove_column(0)


def _sorted(tables: Iterator[pa.Table], folder: str, bits: int) -> Iterator[pa.Table]:
    """Sort by the first column, whose keys differ only in their lowest `bits` bits."""
    if bits < _BITS:  # rows with such equal keys are equal
        yield from tables
        return
    held, size = [], 0
    while size <= _SORTED_BYTES and (table := next(tables, None)) is not None:
        held.append(table)
        size += table.nbytes
    if size <= _SORTED_BYTES:
        whole = pa.concat_tables(held)
        yield whole.take(np.argsort(whole.column(0).to_numpy()))
        return
    with tempfile.TemporaryDirectory(dir=folder) as own:
        files = _split(itertools.chain(held, tables), Path(own), bits - _BITS)
        del held, table
        for file in files:
            with pa.OSFile(str(file)) as stream:
                parts = (pa.table(batch) for batch in pa.ipc.open_stream(stream))
                yield from _sorted(parts, folder, bits - _BITS)
            file.unlink()


def _split(tables: Iterator[pa.Table], folder: Path, shift: int) -> list[Path]:
    """Write each row to the file that its key's bits from `shift` on choose. Return the files."""
    writers: dict[int, pa.RecordBatchStreamWriter] = {}
    with ExitStack() as stack:
        for table in tables:
            digits = (table.column(0).to_numpy() >> shift).astype(np.uint8) % 2**_BITS
            order = np.argsort(digits, kind="stable")
            table, runs = table.take(order), np.unique_all(digits[order])
            for digit, start, count in zip(runs.values, runs.indices, runs.counts, strict=True):
                if digit not in writers:
                    stream = stack.enter_context(pa.OSFile(f"{folder}/{digit}", "wb"))
                    writers[digit] = stack.enter_context(pa.ipc.new_stream(stream, table.schema))
                writers[digit].write_table(table.slice(start, count))
    return [folder / str(digit) for digit in sorted(writers)]
