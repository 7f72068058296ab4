"""How kernels are compiled, and the one BLAS thread that they run with."""

import gc
import hashlib
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, update_wrapper
from inspect import getfile, signature
from itertools import product
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, get_args

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it can be limited)
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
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
OutVector = Annotated[np.ndarray, types.Array(types.float64, 1, "C")]
OutIntegers = Annotated[np.ndarray, types.Array(types.int64, 1, "C")]
OutIntegerCube = Annotated[np.ndarray, types.Array(types.int64, 3, "C")]
OutMatrix = Annotated[np.ndarray, types.Array(types.float64, 2, "C")]
OutCube = Annotated[np.ndarray, types.Array(types.float64, 3, "C")]
_SCALARS = {float: types.float64, int: types.int64, bool: types.boolean}

_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(rb"^from fairaa_dask\.numerics\.([\w.]+) import", re.MULTILINE)


def kernel(*, eager: bool = False, allocates: bool = True) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function that releases the GIL. Sums may be reordered, but NaN keeps its meaning.

    Kernels that Python calls are `eager`: their types are fixed beforehand by their annotations,
    and their machine code is kept on disk. The others can be called by kernels alone. A kernel
    that neither `allocates` nor returns an array is spared the counting of references, and compiles
    sooner. Each kind of array that kernels allocate takes time to compile too, np.zeros the most.
    """
    return partial(_EagerKernel if eager else _InnerKernel, allocates=allocates)


class _InnerKernel(CPUDispatcher):
    """A kernel that is compiled when another calls it, for as few types as can serve.

    Numba would compile it again for each constant that it is given, and for each array that one
    caller may write and another may not. An annotation such as `Matrix` settles the latter.
    """

    def __init__(self, function: Callable[..., Any], *, allocates: bool = True) -> None:
        options = _OPTIONS | {"nopython": True, "no_cpython_wrapper": True, "_nrt": allocates}
        options["forceinline"] = not allocates  # these are the ones that run once for each row
        super().__init__(_versioned(function), targetoptions=options)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        declared = (get_args(hint)[1:] for hint in _hints(self.py_func))
        kinds = tuple(
            choices[0] if len(choices) == 1 else types.unliteral(given)
            for given, choices in zip(args, declared, strict=False)
        )
        return super().get_call_template(kinds, kws)


class _EagerKernel:
    """A kernel that is loaded or compiled at its first call with each dtype, in any thread.

    Each dtype has files of its own in the cache. Numba numbers a name's files without a lock, so
    two processes that compiled different dtypes at once could each load the other's code.
    """

    def __init__(self, function: Callable[..., Any], *, allocates: bool = True) -> None:
        update_wrapper(self, function)
        choices: list[Any] = [get_args(hint)[1:] or [_SCALARS[hint]] for hint in _hints(function)]
        self._varying = [place for place, kinds in enumerate(choices) if len(kinds) > 1]
        self._inner = _InnerKernel(function, allocates=allocates)
        self._ready: dict[tuple[np.dtype, ...], Any] = {}
        self.declared = {}
        options: dict[str, Any] = _OPTIONS | {"_nrt": allocates}
        jit = numba.njit(nogil=True, cache=True, **options)
        for kinds in product(*choices):
            dtypes = tuple(np.dtype(kinds[place].dtype.name) for place in self._varying)
            suffix = "".join(f"_{dtype}" for dtype in dtypes)
            with _explaining_the_cache():
                self.declared[dtypes] = jit(_versioned(function, suffix)), kinds

    def __call__(self, *args: Any) -> Any:
        dtypes = tuple([args[place].dtype for place in self._varying]) if self._varying else ()
        return (self._ready.get(dtypes) or self.load(dtypes))(*args)

    @property
    def _numba_type_(self) -> Any:
        """What Numba sees when another kernel calls this one."""
        return numba.typeof(self._inner if self._varying else self.load(()))

    def load(self, dtypes: tuple[np.dtype, ...]) -> Any:
        """The machine code for these dtypes of the `Block` arguments."""
        if dtypes not in self.declared:
            raise TypeError(
                f"{self._inner.py_func.__name__} takes no {', '.join(map(str, dtypes))}."
            )
        with global_compiler_lock, _explaining_the_cache(), _without_collections():
            if dtypes not in self._ready:
                dispatcher, kinds = self.declared[dtypes]
                dispatcher.compile(kinds)
                dispatcher.disable_compile()
                self._ready[dtypes] = dispatcher
        return self._ready[dtypes]


def _hints(function: Callable[..., Any]) -> list[Any]:
    return [parameter.annotation for parameter in signature(function).parameters.values()]


def _versioned(function: Callable[..., Any], suffix: str = "") -> Callable[..., Any]:
    """Copy the function under a name that holds its digest, by which Numba files its code."""
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__annotations__ = function.__annotations__
    copy.__qualname__ = f"{function.__qualname__}_{_digest(Path(getfile(function)))}{suffix}"
    return copy


@contextmanager
def _explaining_the_cache() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError) as error:
        if isinstance(error, RuntimeError) and "cannot cache" not in str(error):
            raise
        raise FairAAError(
            "Numba has nowhere to keep the compiled solver. Set NUMBA_CACHE_DIR to a folder "
            f"that can be written. Its message: {error}"
        ) from None


@contextmanager
def _without_collections() -> Iterator[None]:
    """Pause the garbage collector, which would take an eighth of the compiler's time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@cache
def _digest(file: Path) -> str:
    """A digest of the processor, of a file, and of all in `numerics` that it imports in the end.

    Without it, Numba would miss a change to a callee in another file, and two processors that share
    a folder could each load the other's machine code.
    """
    files = [file]
    for each in files:
        files += [imported for imported in _imports(each) if imported not in files]
    processor = repr(cpu_target.target_context.codegen().magic_tuple()).encode()
    return hashlib.sha256(processor + b"".join(map(Path.read_bytes, files))).hexdigest()[:8]


@cache
def _imports(file: Path) -> list[Path]:
    """The files of `numerics` from which a file imports names."""
    names = dict.fromkeys(_IMPORT.findall(file.read_bytes()))
    places = (_PACKAGE.joinpath(*name.decode().split(".")) for name in names)
    files = (each for place in places for each in (place.with_suffix(".py"), place / "__init__.py"))
    return list(filter(Path.is_file, files))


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
