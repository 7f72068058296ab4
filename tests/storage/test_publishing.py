"""A reader finds the old store or the whole new one, on disk and on S3, whatever the writers do."""

import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import dask
import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

from fairaa_dask.errors import StoreError
from fairaa_dask.storage import leases
from fairaa_dask.storage.leases import remove_folder, work_folder
from fairaa_dask.storage.publishing import check_target, publishing
from tests.execution.fits import contents
from tests.storage.writers import (
    KIND,
    author,
    fill,
    hold_a_work_folder,
    started,
    write,
    write_until_killed,
)


@pytest.fixture(params=["disk", "s3"])
def out(request, tmp_path):
    folder = request.getfixturevalue("s3").bucket() if request.param == "s3" else tmp_path
    return f"{folder}/out [1].zarr"


def beside(out):
    fs, path = fsspec.url_to_fs(out.rpartition("/")[0], use_listings_cache=False)
    return sorted({Path(entry).name for entry in fs.ls(path, detail=False)} - {Path(out).name})


def put(location, content=b"mine"):
    fs, path = fsspec.url_to_fs(location)
    fs.makedirs(path.rpartition("/")[0], exist_ok=True)
    fs.pipe_file(path, content)


def test_only_overwrite_replaces_and_a_failed_run_leaves_the_old_result(out):
    write(out, 1)
    with pytest.raises(StoreError, match="exists already"):
        write(out, 2)
    with pytest.raises(KeyboardInterrupt), publishing(out, KIND, overwrite=True) as group:  # noqa: PT012
        fill(group, 2)
        raise KeyboardInterrupt
    assert beside(out) == []
    assert author(out) == 1
    write(out, 3, overwrite=True)
    assert author(out) == 3
    assert beside(out) == []


def test_other_peoples_files_are_never_replaced(out):
    put(f"{out}.file")
    put(f"{out}.folder/notes.txt")
    for target in (f"{out}.file", f"{out}.folder"):
        with pytest.raises(StoreError, match="not a fairaa result store"):
            write(target, 1, overwrite=True)
    write(out, 1)
    put(f"{out}/notes.txt")
    with pytest.raises(StoreError, match=r"holds notes\.txt"):
        write(out, 2, overwrite=True)


def test_a_second_run_leaves_a_live_draft_alone(out):
    with publishing(out, KIND, overwrite=True) as group:
        fill(group, 1)
        second = started(write, out, 2)
        second.join()
        assert author(out) == 2
    assert author(out) == 1
    assert beside(out) == []


def test_of_racing_runs_without_overwrite_one_wins(out):
    with ThreadPoolExecutor(2) as pool:
        errors = [run.exception() for run in [pool.submit(write, out, n) for n in range(2)]]
    assert errors.count(None) == 1
    assert all("exists already" in str(error) for error in errors if error)
    assert author(out) == errors.index(None)
    assert beside(out) == []


@pytest.mark.slow
def test_racing_processes_do_not_mix_their_files(out):
    write(out, 0)
    runs = [started(write, out, run, True) for run in (1, 2, 3)]
    for run in runs:
        run.join()
    assert [run.exitcode for run in runs] == [0, 0, 0]
    assert author(out) in (1, 2, 3)
    assert beside(out) == []


@pytest.fixture(scope="module")
def two_stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    write(folder / "out.zarr", 1)
    write(folder / "rival", 2)
    return folder


@pytest.mark.parametrize("step", range(4))
@pytest.mark.parametrize("gap", [0, 1, 2])
def test_a_store_that_is_replaced_while_it_is_checked_is_still_ours(
    two_stores, tmp_path, monkeypatch, step, gap
):
    """Another run moves the store away before one read, and its own in `gap` reads later."""
    out, reads = tmp_path / "out.zarr", count()
    shutil.copytree(two_stores, tmp_path, dirs_exist_ok=True)

    def interrupted(read):
        def call(*args, **kwargs):
            number = next(reads)
            if number == step:
                out.rename(tmp_path / "old")
            if number == step + gap:
                (tmp_path / "rival").rename(out)
            return read(*args, **kwargs)

        return call

    for name in ("ls", "cat_file"):
        monkeypatch.setattr(LocalFileSystem, name, interrupted(getattr(LocalFileSystem, name)))
    check_target(out, KIND, overwrite=True)
    monkeypatch.undo()
    write(out, 3, overwrite=True)
    assert author(out) == 3


@pytest.mark.slow
def test_a_kill_at_each_step_on_disk(tmp_path):
    old, found = tmp_path / "old.zarr", []
    write(old, 1)
    for step in count():
        out = shutil.copytree(old, tmp_path / f"{step}/out.zarr")
        run = started(write_until_killed, out, 2, step)
        run.join()
        if run.exitcode == 0:
            break
        assert run.exitcode == -signal.SIGKILL
        left = author(out) if out.exists() else None
        check_target(out, KIND, overwrite=True)
        assert author(out) == (left or 2)
        assert beside(str(out)) == []
        found.append(left)
    assert set(found) == {1, None, 2}


def killed_on_s3(s3, out, when):
    """Run a writer, and SIGKILL it at the first request for which `when` holds."""

    def kill(method, path):
        if dead or when(method, path):
            dead.append(run.kill())
        return bool(dead)

    dead, run = [], started(write, out, 2, True)
    s3.fails = kill
    run.join()
    s3.fails = None
    assert run.exitcode == -signal.SIGKILL


def copying(method, path):
    return method == "PUT" and "/out.zarr/shared/" in path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("when", "left"),
    [
        (lambda method, path: method == "PUT" and "/new/shared/c" in path, 1),
        (lambda method, path: method == "PUT" and path.endswith("/out.zarr/zarr.json"), 1),
        (lambda method, path: method == "DELETE" and "/out.zarr/shared" in path, None),
        (copying, None),
        (lambda method, path: method == "DELETE" and "/new/" in path, 2),
    ],
    ids=["drafting", "unmarking", "emptying", "copying", "clearing"],
)
def test_a_kill_at_each_stage_on_s3(s3, when, left):
    out = f"{s3.bucket()}/out.zarr"
    write(out, 1)
    killed_on_s3(s3, out, when)
    if left:
        assert author(out) == left
    else:
        with pytest.raises(StoreError, match="not complete"):
            author(out)
    check_target(out, KIND, overwrite=True)
    assert author(out) == (left or 2)
    assert beside(out) == []


def test_an_unfinished_first_copy_needs_no_overwrite(s3):
    out = f"{s3.bucket()}/out.zarr"
    killed_on_s3(s3, out, copying)
    write(out, 3)
    assert author(out) == 3
    assert beside(out) == []


@pytest.mark.slow
def test_a_rerun_on_another_machine_takes_over_a_copy(s3, monkeypatch):
    out = f"{s3.bucket()}/out.zarr"
    write(out, 1)
    killed_on_s3(s3, out, copying)
    monkeypatch.setattr(leases, "_machine", lambda: "0" * 8)
    with dask.config.set({"fairaa.lease-seconds": 0.5}):
        write(out, 3)
    assert author(out) == 3
    assert beside(out) == []


def test_storage_that_fails_during_the_copy_keeps_the_draft(s3):
    out = f"{s3.bucket()}/out.zarr"
    write(out, 1)
    s3.fails = copying
    with (
        dask.config.set({"fairaa.storage-retries": 0}),
        pytest.raises(StoreError, match="Scripted"),
    ):
        write(out, 2, overwrite=True)
    s3.fails = None
    check_target(out, KIND, overwrite=True)
    assert author(out) == 2
    assert beside(out) == []


def test_a_draft_from_another_machine_goes_once_it_is_silent(out):
    folder, _, name = out.rpartition("/")
    long_ago = int(time.time()) - 3600
    live, silent = (f".{name}.00000000-{pid}-{long_ago}.abcdef.draft" for pid in (1, 2))
    put(f"{folder}/{live}/beat", b"%d" % time.time())
    put(f"{folder}/{silent}/beat", b"%d" % long_ago)
    write(out, 1)
    assert beside(out) == [live]


def test_a_draft_that_was_removed_is_not_published(tmp_path):
    out = tmp_path / "out.zarr"
    write(out, 1)
    with pytest.raises(StoreError, match="draft was removed"):  # noqa: PT012, SIM117
        with publishing(out, KIND, overwrite=True) as group:
            shutil.rmtree(*tmp_path.glob(".*"))
            fill(group, 2)
    assert author(out) == 1


def test_a_killed_runs_work_folder_is_cleared(tmp_path):
    (tmp_path / "fairaa-mine").mkdir()
    with work_folder(tmp_path) as live:
        started(hold_a_work_folder, tmp_path).join()
        assert len(list(tmp_path.iterdir())) == 3
        work_folder(tmp_path).cleanup()
        assert set(tmp_path.iterdir()) == {Path(live), tmp_path / "fairaa-mine"}


ON_A_SMALL_DISK = """
set -e
mount -t tmpfs -o size=700k tmpfs "$0/disk"
cp -r "$1" "$0/disk/result.zarr"
cd "$0/disk"
"$2" -c 'import fairaa_dask; fairaa_dask.load("result.zarr").save("result.zarr", overwrite=True)' ||
    true
cp -r "$0/disk" "$0/after"
"""


@pytest.mark.slow
def test_a_full_disk(reference, tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    (tmp_path / "disk").mkdir()
    script = ["sh", "-c", ON_A_SMALL_DISK, tmp_path, reference.result, sys.executable]
    done = subprocess.run([*private, *script], capture_output=True, text=True, check=True)
    assert "StoreError: Cannot write" in done.stderr
    assert "No space left on device" in done.stderr.splitlines()[-1]
    assert beside(f"{tmp_path}/after/result.zarr") == []
    assert contents(tmp_path / "after/result.zarr") == contents(reference.result)


def test_removing_a_folder_follows_no_link(tmp_path):
    (kept := tmp_path / "kept/inner/file").parent.mkdir(parents=True)
    kept.touch()
    (tmp_path / "gone/a/b").mkdir(parents=True)
    for link in ("gone/a/link", "link"):
        (tmp_path / link).symlink_to(tmp_path / "kept")
    remove_folder(str(tmp_path / "gone"))
    with pytest.raises(OSError, match="symbolic link"):
        remove_folder(str(tmp_path / "link"))
    assert kept.exists()
    assert not (tmp_path / "gone").exists()
