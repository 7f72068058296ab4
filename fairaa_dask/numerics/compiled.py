"""How kernels are compiled, and the one BLAS thread that they run with."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from inspect import signature
from itertools import product
from pathlib import Path
from typing import Annotated, Any, get_args

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that Numba calls, so that it can be limited)
from numba import types
from numba.core.registry import cpu_target
from threadpoolctl import OpenBLASController, ThreadpoolController

from fairaa_dask.errors import FairAAError

# The arguments of eager kernels, each with the Numba types that it is compiled for. All are
# C-contiguous, and only those named Out may be written.
_read_only = partial(types.Array, layout="C", readonly=True)
Vector = Annotated[np.ndarray, _read_only(types.float64, 1)]
Matrix = Annotated[np.ndarray, _read_only(types.float64, 2)]
Cube = Annotated[np.ndarray, _read_only(types.float64, 3)]
Block = Annotated[np.ndarray, _read_only(types.float32, 2), _read_only(types.float64, 2)]
Integers = Annotated[np.ndarray, _read_only(types.int64, 1)]
IntegerMatrix = Annotated[np.ndarray, _read_only(types.int64, 2)]
Words = Annotated[np.ndarray, _read_only(types.uint32, 1)]
WordMatrix = Annotated[np.ndarray, _read_only(types.uint32, 2)]
OutMatrix = Annotated[np.ndarray, types.Array(types.float64, 2, "C")]
OutCube = Annotated[np.ndarray, types.Array(types.float64, 3, "C")]
_SCALARS = {float: types.float64, int: types.int64, bool: types.boolean}


def kernel(*, eager: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function that releases the GIL. Sums may be reordered, but NaN keeps its meaning.

    Kernels that Python calls are `eager`: they are compiled for their annotated types at import and
    kept on disk, so no fit waits for the compiler. The kernels that they call must therefore stand
    above them in a file.
    """

    def compile_(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{_digest()}"
        try:
            return numba.njit(
                _signatures(function) if eager else None,
                nogil=True,
                cache=eager,
                fastmath={"reassoc", "contract", "nsz"},
                error_model="numpy",
            )(function)
        except (RuntimeError, OSError) as error:
            if isinstance(error, RuntimeError) and "cannot cache" not in str(error):
                raise
            raise FairAAError(
                "Numba has nowhere to keep the compiled solver. Set NUMBA_CACHE_DIR to a folder "
                f"that can be written. Its message: {error}"
            ) from None

    return compile_


def _signatures(function: Callable[..., Any]) -> list[tuple[Any, ...]]:
    """Every combination of the Numba types that the function's annotations allow."""
    hints = (parameter.annotation for parameter in signature(function).parameters.values())
    return list(product(*(get_args(hint)[1:] or [_SCALARS[hint]] for hint in hints)))


@cache
def _digest() -> str:
    """A digest of the kernels' sources and of the processor, under which the cache files them.

    Numba misses a change to a callee in another file. And it numbers a name's files without a
    lock, so two processors that share a folder could each load the other's machine code.
    """
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    processor = repr(cpu_target.target_context.codegen().magic_tuple()).encode()
    kernels = b"".join(text for text in sources if b"@kernel" in text)
    return hashlib.sha256(processor + kernels).hexdigest()[:8]


class _BlasLimit:
    """Holds BLAS to one thread, process-wide, until the last user in any thread has ended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._before = [library.num_threads for library in self._libraries]
            # Every user sets it, since some builds of BLAS keep a limit for each thread.
            self._set([1] * len(self._libraries))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._set(self._before)

    def _set(self, counts: list[int]) -> None:
        # threadpoolctl silently ignores all threads but the first that set OpenBLAS's limit.
        OpenBLASController.clear_controlling_thread(force=True)
        for library, count in zip(self._libraries, counts, strict=True):
            library.set_num_threads(count)
        OpenBLASController.clear_controlling_thread()


# Sums vary with BLAS's thread count, and Dask's tasks fill the cores already.
one_blas_thread = _BlasLimit().held
