"""Checkpoints on object storage, which has no locks."""

import errno
import os
import signal

import dask
import numpy as np
import pytest
from s3fs import S3FileSystem

from fairaa_dask.errors import DataWarning, StoreError
from tests.fit.checkpoints.drivers import BLOCKS, READ_A_BLOCK, Driver, Trap
from tests.fit.checkpoints.stops import stopped_at_read
from tests.fit.checkpoints.test_commands import GRADIENTS, S, command
from tests.fit.checkpoints.test_resuming import assert_same, fit, stop_at, uninterrupted
from tests.storage.s3 import serving

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def s3():
    with serving() as server:
        yield server


@pytest.fixture
def saved(s3):
    yield f"{s3.bucket()}/saved"
    s3.fails = None


def names(s3, url):
    return sorted(path.rpartition("/")[2] for path in s3.fs.ls(url))


@pytest.mark.slow
def test_a_killed_command_resumes_also_after_a_partial_copy(s3, saved, store, fairaa, tmp_path):
    out = saved.replace("saved", "result.zarr")
    args = command(store, "--seed", 0, "--max-iter", 3, "--checkpoint", saved, "--out", out)
    killed = Driver(tmp_path, args, Trap(READ_A_BLOCK, 3 * BLOCKS + 3))
    assert killed.wait() == -signal.SIGKILL, killed.output
    copying = Driver(tmp_path, args, Trap("fairaa_dask.storage.publishing:_still_ours", 2))
    assert copying.wait() == -signal.SIGKILL, copying.output
    assert "at iteration 2" in copying.output
    with pytest.raises(StoreError, match="not complete"):
        S(out)
    assert "done already" in fairaa(*args)
    fairaa(*command(store, "--seed", 0, "--max-iter", 3, "--out", "result.zarr"))
    np.testing.assert_allclose(S(out), S(), rtol=0, atol=1e-6)
    assert names(s3, saved) == ["fit.zip", "sample.zip", "state-000002.zip", "state-000003.zip"]


def test_a_damaged_state_gives_way_to_the_one_before(s3, saved):
    stop_at(5)
    s3.fs.put("saved/*.zip", f"{saved}/")
    s3.fs.pipe_file(f"{saved}/state-000002.zip", s3.fs.cat_file(f"{saved}/state-000002.zip")[:-9])
    with pytest.warns(DataWarning, match=r"falls back.*state-000001"):
        assert_same(fit(checkpoint=saved), uninterrupted())


def test_failing_storage_is_an_error_and_is_not_taken_for_damage(s3, saved):
    stop_at(5)
    s3.fs.put("saved/*.zip", f"{saved}/")
    s3.fails = lambda method, path: "state-000002" in path
    with dask.config.set({"fairaa.storage-retries": 0}), pytest.raises(StoreError) as refusal:
        fit(checkpoint=saved)
    assert f"Cannot read the checkpoint at {saved}" in str(refusal.value)
    failures = iter([True, True])
    s3.fails = lambda method, path: method == "PUT" and next(failures, False)
    assert_same(fit(checkpoint=saved), uninterrupted())


def test_a_server_without_conditional_writes_keeps_checkpoints(s3, saved, monkeypatch):
    """Such a server answers 501, or a 412 that does not say why."""
    answers = [errno.ENOSYS, errno.EINVAL]
    call = S3FileSystem._call_s3

    async def refusing(self, *args, **kwargs):
        if "IfNoneMatch" in kwargs:
            raise OSError(answers[0], "as s3fs translates the answer")
        return await call(self, *args, **kwargs)

    monkeypatch.setattr(S3FileSystem, "_call_s3", refusing)
    with dask.config.set({"fairaa.storage-retries": 0}):
        with stopped_at_read(2):
            fit(checkpoint=saved)
        assert "fit.zip" in names(s3, saved)
        answers.pop(0)
        assert_same(fit(checkpoint=saved), uninterrupted())


@pytest.mark.slow
@pytest.mark.parametrize("block", [BLOCKS + 1, 3 * BLOCKS + 1], ids=["before the sample", "a pass"])
def test_two_runs_at_once_end_with_one_result(saved, block, store, fairaa, tmp_path):
    args = command(store, "--max-iter", 3, "--checkpoint", saved)
    first = Driver(tmp_path, [*args, "--out", "a.zarr"], Trap(READ_A_BLOCK, block, signal.SIGSTOP))
    first.wait_until_paused()
    try:
        fairaa(*args, "--out", "b.zarr")
    finally:
        os.kill(first.process.pid, signal.SIGCONT)
    assert first.wait() == 0, first.output
    fairaa(*args, "--out", "c.zarr")
    np.testing.assert_array_equal(S("a.zarr"), S("b.zarr"))
    np.testing.assert_array_equal(S("a.zarr"), S("c.zarr"))


@pytest.mark.slow
def test_a_second_gradient_run_leaves_the_S_of_the_first_alone(s3, saved, store, fairaa, tmp_path):
    args = command(store, *GRADIENTS, "--seed", 0, "--threads", 1, "--out", "result.zarr")
    writing = Trap(READ_A_BLOCK, 5 * BLOCKS + 3, signal.SIGSTOP)
    first = Driver(tmp_path, [*args, "--checkpoint", saved], writing)
    first.wait_until_paused()
    try:
        second = Driver(
            tmp_path, [*args, "--checkpoint", saved], Trap(READ_A_BLOCK, 2 * BLOCKS + 1)
        )
        assert second.wait() == -signal.SIGKILL, second.output
        assert "Resuming from" in second.output
    finally:
        os.kill(first.process.pid, signal.SIGCONT)
    assert first.wait() == 0, first.output
    found = S()
    fairaa(*args, "--overwrite")
    np.testing.assert_array_equal(found, S())
    assert not [name for name in names(s3, saved) if name.startswith("S-")]
