"""Stopping a fit in this process, and looking at what it left."""

import itertools
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.fit.checkpoints.drivers import before

READ_X = "fairaa_dask.passes.reader:reduce_blocks"


@contextmanager
def failing(target, call, error):
    calls = itertools.count(1)

    def fail():
        if next(calls) == call:
            raise error

    with pytest.MonkeyPatch.context() as patch:
        before(target, fail, patch.setattr)
        yield


@contextmanager
def stopped_at_read(number):
    with failing(READ_X, number, KeyboardInterrupt), pytest.raises(KeyboardInterrupt) as stop:
        yield stop


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 4
    path.write_bytes(content)


def slow_except(cases, *quick):
    """Return the cases as test parameters, all marked `slow` but the `quick` ones."""
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]
