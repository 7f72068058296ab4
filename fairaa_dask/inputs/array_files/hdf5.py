"""A dataset of an HDF5 file as a source of rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from fairaa_dask.inputs.array_files import FileArray


class Hdf5Array(FileArray):
    """Stands for an HDF5 dataset, whether or not the file that it came from stays open."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.name = dataset.name
        # HDF5 locks other processes out of a file that is open for writing.
        self.on_driver = dataset.file.mode != "r"
        super().__init__(dataset.file.filename)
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
