"""Damaged files, and a disk that fills up."""

import errno
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from fairaa_dask.errors import DataChangedError, DataWarning, StoreError
from fairaa_dask.storage.checkpoints import open_folder, read_header
from fairaa_dask.storage.codec import write_tree
from tests.fit.checkpoints.drivers import BLOCKS
from tests.fit.checkpoints.stops import failing, flip_a_bit, slow_except, stopped_at_read
from tests.fit.checkpoints.test_resuming import (
    CASES,
    X,
    assert_same,
    fit,
    stop_at,
    uninterrupted,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SAVED = Path("saved")
LATEST, PREVIOUS = SAVED / "state-000002.zip", SAVED / "state-000001.zip"


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


def empty(path):
    path.write_bytes(b"")


def swap_for_another_fits(path):
    with stopped_at_read(5):
        fit(checkpoint="other", random_state=1)
    shutil.copy(Path("other") / path.name, path)


@pytest.fixture
def expected():
    """The uninterrupted fit. The checkpoint is that of a run which made two passes."""
    stop_at(5)
    return uninterrupted()


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short, empty, swap_for_another_fits])
def test_a_damaged_state_gives_way_to_the_one_before(expected, damage, blocks_read):
    damage(LATEST)
    blocks_read.clear()
    with pytest.warns(DataWarning, match=f"damaged in {LATEST.name}.*falls back.*{PREVIOUS.name}"):
        model = fit()
    assert len(blocks_read) == BLOCKS * (expected.n_passes_ - 3)
    assert_same(model, expected)


def test_without_a_whole_state_the_solver_starts_again(expected):
    flip_a_bit(LATEST)
    cut_short(PREVIOUS)
    with pytest.warns(DataWarning, match="falls back to its start"):
        assert_same(fit(), expected)


def test_a_damaged_sample_is_read_again_from_the_same_data(expected):
    flip_a_bit(SAVED / "sample.zip")
    with pytest.warns(DataWarning, match="damaged in sample.zip"), pytest.raises(DataChangedError):
        fit(X=X + 1)
    assert_same(fit(random_state=None), expected)


@pytest.mark.parametrize("damage", [flip_a_bit, empty, Path.unlink])
def test_a_damaged_header_is_an_error(expected, damage):
    damage(SAVED / "fit.zip")
    with pytest.raises(StoreError, match=r"fit\.zip.*To start afresh"):
        fit()


def test_a_later_format_is_refused(expected):
    header = read_header(open_folder(SAVED))
    with (SAVED / "fit.zip").open("wb") as file:
        write_tree(file, asdict(replace(header, format_version=99)) | {"new": 1}, {})
    with pytest.raises(StoreError, match=r"format version 99.*Upgrade"):
        fit()


@pytest.mark.parametrize("damage", ["a flipped bit", "a lost chunk", "a lost array"])
def test_a_damaged_S_of_the_gradient_solver_gives_way_to_the_one_before(damage):
    stop_at(7, "gradients")
    array = SAVED / "S-0/0/S-2"
    chunk = array / "S/c/1/0"
    if damage == "a lost array":
        shutil.rmtree(array)
    else:
        (flip_a_bit if damage == "a flipped bit" else Path.unlink)(chunk)
    with pytest.warns(DataWarning, match=f"solver's S.*falls back.*{PREVIOUS.name}"):
        model = fit(**CASES["gradients"])
    assert_same(model, uninterrupted("gradients"))


@pytest.mark.parametrize("sync", slow_except(range(1, 13), 1, 2, 5, 11, 12))
def test_a_full_disk_is_an_error_that_loses_nothing_saved(sync):
    full = failing("os:fsync", sync, OSError(errno.ENOSPC, "No space left on device"))
    with full, pytest.raises(StoreError, match=r"Cannot write the checkpoint at .*No space left"):
        fit(**CASES["fair"])
    assert not list(SAVED.glob(".*.part"))
    assert_same(fit(**CASES["fair"]), uninterrupted("fair"))
