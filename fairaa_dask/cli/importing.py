"""Importing the scientific stack, which a command does only once it runs."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """Keep the garbage collector off the modules that the block is the first to import.

    They live until the process ends, and searching them for garbage would take a fifth of a small
    fit's time. A program that has its own data in memory when it calls a command is left alone.
    """
    if "numpy" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
