"""How kernels are compiled, and the one BLAS thread that they run with."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numba
import scipy.linalg  # noqa: F401  (loads the BLAS that Numba calls, so that it can be limited)
from numba import types
from numba.core.registry import cpu_target
from threadpoolctl import OpenBLASController, ThreadpoolController

from fairaa_dask.errors import FairAAError


def _given(dtype: Any, ndim: int) -> Any:
    return types.Array(dtype, ndim, "C", readonly=True)


# Arrays that a kernel only reads, then arrays that it writes. All are C-contiguous.
VECTOR, MATRIX, CUBE = (_given(types.float64, ndim) for ndim in (1, 2, 3))
INTEGERS, INTEGER_MATRIX = (_given(types.int64, ndim) for ndim in (1, 2))
WORDS, WORD_MATRIX = (_given(types.uint32, ndim) for ndim in (1, 2))
BLOCKS = (_given(types.float32, 2), MATRIX)
OUT_VECTOR, OUT_MATRIX, OUT_CUBE = (types.Array(types.float64, ndim, "C") for ndim in (1, 2, 3))
OUT_INTEGERS = types.Array(types.int64, 1, "C")
FLOAT, INTEGER, FLAG = types.float64, types.int64, types.boolean


@cache
def _digest() -> str:
    """A digest of the kernels' sources and of the processor, under which the cache files them.

    Numba misses a change to a callee in another file. And it numbers a name's files without a
    lock, so two processors that share a folder could each load the other's machine code.
    """
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    processor = repr(cpu_target.target_context.codegen().magic_tuple()).encode()
    kernels = b"".join(text for text in sources if b"@kernel" in text)
    return hashlib.sha256(processor + kernels).hexdigest()[:8]


def kernel(*signatures: tuple[Any, ...]) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function that releases the GIL, and keep the machine code on disk.

    Kernels that Python calls state their signatures, so they are all compiled at first import and
    no later fit waits for the compiler. Sums may be reordered, but NaN keeps its meaning.
    """

    def compile_(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{_digest()}"
        try:
            return numba.njit(
                list(signatures) or None,
                nogil=True,
                cache=bool(signatures),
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


class _BlasLimit:
    """The limit is process-wide, so it is lifted only when its last user, in any thread, ends."""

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
