"""A dataset of an HDF5 file as a source of rows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import psutil

from fairaa_dask.errors import DataChangedError
from fairaa_dask.inputs.array_files import FileArray


class Hdf5Array(FileArray):
    """Stands for an HDF5 dataset, whether or not the file that it came from stays open."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.name = dataset.name
        # HDF5 locks other processes out of a file that is open for writing.
        self.on_driver = dataset.file.mode != "r"
        super().__init__(_path_of(dataset.file))
        if h5py.check_string_dtype(self.dtype):
            self.dtype = np.dtype(object)

    def __str__(self) -> str:
        return f"{self.name.lstrip('/')} in {self.path}"

    @contextmanager
    def _open(self) -> Iterator[h5py.Dataset]:
        with h5py.File(self.path, "r") as file:
            yield file[self.name]

    def read(self, values: Any, region: Any) -> np.ndarray:
        text = h5py.check_string_dtype(values.dtype)
        return np.asarray((values.asstr("utf-8") if text else values)[region])


def _path_of(file: h5py.File) -> str:
    """Return a path to this very file. The name by which it was opened may now lead to another."""
    if file.driver != "sec2" or os.name != "posix":  # there is no descriptor to compare with
        return str(file.filename)
    opened = os.fstat(file.id.get_vfd_handle())
    for path in _likely_paths(file):
        with suppress(OSError):
            if os.path.samestat(opened, Path(path).stat()):
                return path
    raise DataChangedError(
        f"{file.filename} was replaced or removed after it was opened. Open it again."
    )


def _likely_paths(file: h5py.File) -> Iterator[str]:
    yield file.filename
    yield from (each.path for each in psutil.Process().open_files())
