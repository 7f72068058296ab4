"""Real drivers that are killed, stopped or joined by another, and the rules for running again."""

import contextlib
import os
import random
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from fairaa_dask import load
from fairaa_dask.errors import StoreError
from tests.fit.checkpoints.drivers import (
    BLOCKS,
    READ_A_BLOCK,
    Driver,
    Trap,
    mixtures,
    write_store,
)
from tests.fit.checkpoints.stops import READ_X, contents, failing, slow_except

PLACES = ("--out", "result.zarr", "--checkpoint", "saved")
GRADIENTS = ("--solver", "pgd", "--fairness", 1, "--max-iter", 3)
SEALING = "zarr:consolidate_metadata"


def command(store, *more, equalize="means"):
    fair = ["--sensitive", "z", "--equalize", equalize]
    return ["fit", store, "-k", 3, *fair, "--n-init", 1, "--no-audit", *more]


def S(result="result.zarr"):
    return load(result).coefficients_.compute()


@pytest.fixture(scope="module")
def uninterrupted(store, fairaa, tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("finished")):
        fairaa(*command(store, "--seed", 0, *PLACES))
    return folder / "result.zarr"


@pytest.fixture
def _finished(uninterrupted):
    """Put the result and the checkpoint of a finished command into the working folder."""
    shutil.copytree(uninterrupted.parent, ".", dirs_exist_ok=True)


def assert_no_part_of_a_result_loads(expected):
    for path in [Path("result.zarr"), *Path().glob(".result.zarr*")]:
        try:
            found = S(path)
        except StoreError:
            continue
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)


def assert_tidy():
    assert not list(Path().glob(".result.zarr*"))
    assert len(contents("saved")) == 5


# Each save syncs twice: the file before it is renamed, and the folder after.
STAGES = {
    "saving the header": lambda reads: Trap("os:fsync", 1),
    "the first read": lambda reads: Trap(READ_A_BLOCK, 3),
    "the second read": lambda reads: Trap(READ_A_BLOCK, BLOCKS + 3),
    "saving the sample": lambda reads: Trap("os:fsync", 5),
    "choosing a start": lambda reads: Trap("fairaa_dask.solvers.few_pass:start"),
    "a pass": lambda reads: Trap(READ_A_BLOCK, 3 * BLOCKS + 3),
    "between passes": lambda reads: Trap("fairaa_dask.solvers.few_pass:keep_better", 2),
    "saving a state": lambda reads: Trap("os:fsync", 11),
    "removing an old state": lambda reads: Trap(
        "fairaa_dask.storage.checkpoints.CheckpointFiles:tidy", 3
    ),
    "writing S": lambda reads: Trap(READ_A_BLOCK, (reads + 1) * BLOCKS),
    "sealing the result": lambda reads: Trap(SEALING),
    "printing the summary": lambda reads: Trap("fairaa_dask.cli.summary:show"),
}


@pytest.mark.parametrize("stage", slow_except(STAGES, "a pass", "saving a state", "writing S"))
def test_sigkill_costs_one_read_at_most(stage, store, uninterrupted, fairaa, blocks_read, tmp_path):
    args, reads = command(store, "--seed", 0, *PLACES), load(uninterrupted).n_passes_
    killed = Driver(tmp_path, args, STAGES[stage](reads))
    assert killed.wait() == -signal.SIGKILL, killed.output
    assert_no_part_of_a_result_loads(S(uninterrupted))
    blocks_read.clear()
    fairaa(*args)
    assert killed.blocks_read + len(blocks_read) <= (reads + 1 + 1) * BLOCKS
    np.testing.assert_allclose(S(), S(uninterrupted), rtol=0, atol=1e-6)
    assert_tidy()


@pytest.mark.slow
def test_sigkill_while_the_mixer_is_learnt(store, fairaa, tmp_path):
    args = command(store, *PLACES, equalize="auto")
    killed = Driver(tmp_path, args, Trap("fairaa_dask.fit.mixing.hiding:measure"))
    assert killed.wait() == -signal.SIGKILL, killed.output
    assert "Resuming from" in fairaa(*args)
    seed = load("result.zarr").random_state
    fairaa(*command(store, "--seed", seed, "--out", "expected.zarr", equalize="auto"))
    np.testing.assert_allclose(S(), S("expected.zarr"), rtol=0, atol=1e-6)
    assert load("result.zarr").leak_ == load("expected.zarr").leak_ is not None
    assert_tidy()


def test_sigkill_between_moving_the_old_result_away_and_the_new_one_in(
    store, uninterrupted, fairaa, tmp_path
):
    fairaa(*command(store, "--fairness", 0, "--max-iter", 1, "--out", "result.zarr"))
    args = command(store, "--seed", 0, *PLACES)
    killed = Driver(
        tmp_path, [*args, "--overwrite"], Trap("fairaa_dask.storage.publishing:_moved_in")
    )
    assert killed.wait() == -signal.SIGKILL, killed.output
    fairaa(*args)
    np.testing.assert_allclose(S(), S(uninterrupted), rtol=0, atol=1e-6)
    assert_tidy()


@pytest.mark.slow
def test_sigkill_while_the_gradient_solver_writes_its_S(store, fairaa, tmp_path):
    args = command(store, *GRADIENTS, *PLACES)
    killed = Driver(
        tmp_path, args, Trap("fairaa_dask.passes.gradient_steps.Cursor:flush", 3 * BLOCKS)
    )
    assert killed.wait() == -signal.SIGKILL, killed.output
    assert "Resuming from" in fairaa(*args)
    seed = load("result.zarr").random_state
    fairaa(*command(store, *GRADIENTS, "--seed", seed, "--out", "expected.zarr"))
    np.testing.assert_allclose(S(), S("expected.zarr"), rtol=0, atol=1e-6)
    assert_tidy()


@pytest.mark.slow
@pytest.mark.parametrize(
    "stage", [Trap(READ_A_BLOCK, 3 * BLOCKS + 3), Trap(SEALING)], ids=["a pass", "sealing"]
)
def test_sigkill_of_a_sweep(stage, store, fairaa, tmp_path):
    sweep = ["sweep", store, "-k", "2:3", "--sensitive", "z", "--seed", 0, "--n-init", 1]
    sweep += ["--no-audit", "--stability", 0]
    killed = Driver(tmp_path, [*sweep, *PLACES], stage)
    assert killed.wait() == -signal.SIGKILL, killed.output
    fairaa(*sweep, *PLACES)
    assert "done already" in fairaa(*sweep, *PLACES)
    fairaa(*sweep, "--out", "expected.zarr")
    xr.testing.assert_equal(xr.open_zarr("result.zarr"), xr.open_zarr("expected.zarr"))


@pytest.mark.slow
@pytest.mark.parametrize("moment", range(20))
def test_sigkill_at_a_random_moment(moment, store, fairaa, tmp_path):
    """No seed is given. Odd moments are of the gradient solver."""
    solver = GRADIENTS if moment % 2 else ()
    args = command(store, *solver, *PLACES)

    def begin(folder):
        driver = Driver(folder, args)
        while not (folder / "saved").exists():
            assert driver.process.is_alive(), driver.output
            time.sleep(0.002)
        return driver, time.monotonic()

    (rehearsal := tmp_path / "rehearsal").mkdir()
    driver, began = begin(rehearsal)
    assert driver.wait() == 0, driver.output
    delay = random.Random(moment).random() * (time.monotonic() - began)
    while True:  # a run can be faster than its rehearsal
        driver, _ = begin(tmp_path)
        time.sleep(delay)
        driver.process.kill()
        if driver.wait() == -signal.SIGKILL:
            break
        delay *= 0.7
        for name in ("saved", "result.zarr"):
            shutil.rmtree(name)

    left = S() if Path("result.zarr").exists() else None
    fairaa(*args)
    seed = load("result.zarr").random_state
    fairaa(*command(store, *solver, "--seed", seed, "--out", "expected.zarr"))
    for found in [S()] if left is None else [S(), left]:
        np.testing.assert_allclose(found, S("expected.zarr"), rtol=0, atol=1e-6)
    assert not list(Path().glob(".result.zarr*"))


@pytest.mark.parametrize(
    ("stop", "stage"), [(signal.SIGINT, "a pass"), (signal.SIGTERM, "writing S")]
)
def test_a_signal_stops_the_run_and_says_how_to_resume(
    stop, stage, store, uninterrupted, fairaa, tmp_path
):
    args = command(store, "--seed", 0, "--threads", 1, *PLACES)
    block = STAGES[stage](load(uninterrupted).n_passes_).call - 2
    stopped = Driver(tmp_path, args, Trap(READ_A_BLOCK, block, stop))
    assert stopped.wait() == 128 + stop, stopped.output
    assert stopped.blocks_read == block
    assert "Traceback" not in stopped.output
    assert f"Stopped by {stop.name}. To resume, run the same command again" in stopped.output
    assert f"fairaa fit {store} -k 3" in stopped.output
    assert not list(Path().glob("*result.zarr*"))
    fairaa(*args)
    np.testing.assert_allclose(S(), S(uninterrupted), rtol=0, atol=1e-6)


def test_a_signal_without_a_checkpoint_says_what_would_have_helped(store, tmp_path):
    trap = Trap(READ_A_BLOCK, 1, signal.SIGTERM)
    stopped = Driver(tmp_path, command(store, "--out", "result.zarr"), trap)
    assert stopped.wait() == 143
    assert "With --checkpoint DIR" in stopped.output


@pytest.mark.parametrize("stage", slow_except(["a pass", "writing S"], "a pass"))
def test_a_second_run_on_the_checkpoint_is_refused(stage, store, uninterrupted, fairaa, tmp_path):
    args = command(store, "--seed", 0, *PLACES)
    block = STAGES[stage](load(uninterrupted).n_passes_).call
    first = Driver(tmp_path, args, Trap(READ_A_BLOCK, block, signal.SIGSTOP))
    first.wait_until_paused()
    try:
        assert "Another run is using the checkpoint" in fairaa(*args, status=2)
    finally:
        os.kill(first.process.pid, signal.SIGCONT)
    assert first.wait() == 0, first.output
    np.testing.assert_allclose(S(), S(uninterrupted), rtol=0, atol=1e-6)


def test_of_two_runs_to_one_output_the_later_is_refused(store, uninterrupted, fairaa, tmp_path):
    trap = Trap(SEALING, 1, signal.SIGSTOP)
    slow = Driver(tmp_path, command(store, "--seed", 1, "--fairness", 0, *PLACES), trap)
    slow.wait_until_paused()
    try:
        fairaa(*command(store, "--seed", 0, "--out", "result.zarr"))
    finally:
        os.kill(slow.process.pid, signal.SIGCONT)
    assert slow.wait() == 2
    assert "exists already" in slow.output
    np.testing.assert_array_equal(S(), S(uninterrupted))


@pytest.mark.usefixtures("_finished")
def test_a_write_that_the_system_refuses_keeps_the_earlier_result(store, tmp_path):
    args = command(store, "--seed", 0, *PLACES)
    earlier = contents("result.zarr")
    cramped = Driver(tmp_path, [*args, "--overwrite"], largest_file=4_000)
    assert cramped.wait() == 2, cramped.output
    assert "File too large" in cramped.output
    assert contents("result.zarr") == earlier
    assert_tidy()


def test_a_finished_command_changes_nothing(store, fairaa, blocks_read):
    args = command(store, *PLACES, "--json", "--quiet")
    summary, files = fairaa(*args), contents(".")
    blocks_read.clear()
    assert fairaa(*args) == summary
    assert len(blocks_read) == BLOCKS
    assert contents(".") == files


@pytest.mark.slow
def test_a_table_resumes_with_its_audit(fairaa):
    X, z = mixtures(800)
    pd.DataFrame(X, columns=list("abcd")).assign(z=np.where(z, "f", "m")).to_csv(
        "rows.csv", index=False
    )
    args = ["fit", "rows.csv", "-k", 3, "--sensitive", "z", "--n-init", 1, "--seed", 0]
    with failing(READ_X, 4, KeyboardInterrupt):
        fairaa(*args, *PLACES, status=1)
    assert "at iteration 2" in fairaa(*args, *PLACES)
    fairaa(*args, "--out", "expected.zarr")
    np.testing.assert_array_equal(S(), S("expected.zarr"))
    assert load("result.zarr").audit_ == load("expected.zarr").audit_ is not None


@pytest.mark.usefixtures("_finished")
def test_its_own_output_is_written_again_if_it_is_not_what_is_asked(store, fairaa, blocks_read):
    expected = S()
    Path("result.zarr/coefficients/c/1/0").unlink()
    blocks_read.clear()
    fairaa(*command(store, *PLACES))
    np.testing.assert_array_equal(S(), expected)
    fairaa(*command(store, *PLACES, "--keep-sensitive"))
    assert "z" in xr.open_zarr("result.zarr")
    assert len(blocks_read) == 2 * BLOCKS


@pytest.mark.usefixtures("_finished")
def test_the_output_of_another_fit_still_needs_overwrite(store, fairaa):
    other = command(store, "--out", "result.zarr", "--checkpoint", "other")
    assert "--overwrite" in fairaa(*other, status=2)


@pytest.mark.usefixtures("_finished")
@pytest.mark.parametrize("overwrite", [(), ("--overwrite",)])
def test_a_finished_command_notices_changed_data(overwrite, fairaa):
    args = command(write_store("data.zarr", *mixtures()), *PLACES, *overwrite)
    earlier = contents("result.zarr")
    zarr.open_array("data.zarr/X")[1_999, 3] += 1e-9
    assert "The data have changed" in fairaa(*args, status=2)
    assert contents("result.zarr") == earlier


@pytest.mark.parametrize("places", [("a", "a"), ("a", "a/b"), ("a/b", "a")])
def test_the_output_and_the_checkpoint_are_kept_apart(places, store, fairaa):
    args = command(store, "--out", places[0], "--checkpoint", places[1])
    assert "neither inside the other" in fairaa(*args, status=2)
