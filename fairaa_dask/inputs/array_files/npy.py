"""NumPy's .npy files as `Data`: X is memory-mapped, and each array beside it has its own file."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from fairaa_dask.errors import InputError
from fairaa_dask.inputs.adapters import as_data
from fairaa_dask.inputs.array_files import FileArray
from fairaa_dask.inputs.data import Data


def is_npy(path: str) -> bool:
    """Tell by its name whether a path is a .npy file."""
    return path.lower().endswith(".npy")


class NpyArray(FileArray):
    """Stands for a .npy file. A task maps it anew for each block, so its pages do not pile up."""

    def _open(self) -> AbstractContextManager[np.memmap]:
        return nullcontext(np.lib.format.open_memmap(self.path, mode="r"))

    def read(self, values: Any, region: Any) -> np.ndarray:
        return np.array(values[region], order="C")


def open_npy(path: str, sensitive: Sequence[str], weights: str | None) -> Data:
    """Open an (n, d) .npy file. `sensitive` and `weights` are the paths of (n,) .npy files."""
    attributes = {Path(file).stem: _beside(file, "`sensitive_features`") for file in sensitive}
    if len(attributes) < len(sensitive):
        raise InputError("Two attributes have the same file name. Rename one of them.")
    w = _beside(weights, "`sample_weight`") if weights else None
    return as_data(NpyArray(path), attributes or None, w)


def _beside(path: str, option: str) -> np.ndarray:
    if not is_npy(path):
        raise InputError(
            f"A .npy file holds one array, so it has no {path!r}. Save those values, one for each "
            f"row, in a .npy file of their own, and give its path with {option}."
        )
    return NpyArray(path)[...]
