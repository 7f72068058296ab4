"""Stores, checkpoints and scratch folders on storage that lacks something."""

import errno
import os
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import zarr
from s3fs import S3FileSystem

from fairaa_dask import AA, load, sweep
from fairaa_dask.errors import DataWarning, StoreError
from fairaa_dask.passes.gradient_steps import SFolder
from fairaa_dask.report.writing import write_html
from fairaa_dask.storage import leases, publishing
from fairaa_dask.storage.checkpoints import open_folder
from fairaa_dask.storage.format import open_complete, read_array
from fairaa_dask.storage.leases import work_folder
from fairaa_dask.storage.locations import filesystem
from tests.storage.writers import KIND, author, write

X = np.random.default_rng(0).random((40, 3))


@pytest.fixture(scope="module")
def model():
    return AA(2, random_state=0).fit(X)


def test_a_store_is_on_the_disk_before_it_takes_the_old_ones_place(tmp_path, monkeypatch):
    out, synced, fsync = tmp_path / "out", {}, os.fsync
    write(out, 1)

    def noting(descriptor):
        synced[os.fstat(descriptor).st_ino] = (out / "only_1").exists()
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", noting)
    write(out, 2, overwrite=True)
    before = {path.stat().st_ino: True for path in [out, *out.rglob("*")]}
    assert synced == {**before, tmp_path.stat().st_ino: False}


def test_a_failed_write_of_S_that_is_reported_once_keeps_the_old_result(
    model, tmp_path, monkeypatch
):
    out, sync = tmp_path / "out", publishing.sync
    errors = [OSError(errno.EIO, "Input/output error")]

    def failing_once(path):
        if path.match("coefficients/c/0/0") and errors:
            raise errors.pop()
        sync(path)

    model.save(out)
    monkeypatch.setattr(publishing, "sync", failing_once)
    with pytest.raises(StoreError, match="Input/output error"):
        AA(3, random_state=0).fit(X).save(out, overwrite=True)
    np.testing.assert_array_equal(load(out).coefficients_, model.coefficients_)


def test_a_report_that_cannot_be_written_leaves_the_old_one(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="No space"):
        write_html("new", tmp_path / "report.html", overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_file_system_without_hard_links(model, tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    model.save(tmp_path / "result")
    sweep(X, [2], random_state=0).save(tmp_path / "sweep")
    np.testing.assert_array_equal(load(tmp_path / "result").coefficients_, model.coefficients_)
    assert load(tmp_path / "sweep").model(2).rss_ == pytest.approx(model.rss_)


def test_zarr_set_to_its_older_format(model, tmp_path):
    with zarr.config.set({"default_zarr_format": 2}):
        model.save(tmp_path / "result")
        assert load(tmp_path / "result").rss_ == model.rss_
        folder = SFolder(str(tmp_path), (0, 5), spare=0, resumed=(0, ""))
        folder.create(1, 2)
        assert folder.open(1).edges.tolist() == [0, 5]


def test_a_draft_lies_beside_a_windows_path(tmp_path, monkeypatch):
    def on_drive_c(location):
        return filesystem(tmp_path.joinpath(*PureWindowsPath(location).parts[1:]))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(leases, "PurePath", PureWindowsPath, raising=False)
    monkeypatch.setattr(leases, "filesystem", on_drive_c)
    with leases.leased(r"C:\Users\me\out.zarr") as draft:
        assert PureWindowsPath(draft.location).parent == PureWindowsPath(r"C:\Users\me")
        assert draft.name.startswith(".out.zarr.")
        assert leases.leases_beside(r"C:\Users\me\out.zarr") == [draft]
        assert not draft.abandoned


class WithoutListings(SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(404)

    def log_message(self, *args):
        pass


def test_a_web_server_without_listings(tmp_path):
    write(tmp_path / "out", 1)
    handler = partial(WithoutListings, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            group = open_complete(f"http://127.0.0.1:{server.server_port}/out", KIND)
            assert read_array(group, "shared").tolist() == [1] * 4
            (tmp_path / "out/shared/c/1").unlink()
            with pytest.raises(StoreError, match="chunks of 'shared' are missing"):
                read_array(group, "shared")
        finally:
            server.shutdown()


def test_a_linked_chunk_folder_is_read_and_never_emptied(tmp_path):
    write(tmp_path / "out", 1)
    elsewhere = (tmp_path / "out/shared/c").rename(tmp_path / "elsewhere")
    (tmp_path / "out/shared/c").symlink_to(elsewhere)
    assert author(tmp_path / "out") == 1
    write(tmp_path / "out", 2, overwrite=True)
    assert sorted(file.name for file in elsewhere.iterdir()) == ["0", "1"]


def test_an_empty_folders_marker_is_not_in_the_way(s3):
    bucket = s3.bucket()
    s3.fs.call_s3("put_object", Bucket=bucket.removeprefix("s3://"), Key="out/", Body=b"")
    write(f"{bucket}/out", 1)
    write(f"{bucket}/out", 2, overwrite=True)
    assert author(f"{bucket}/out") == 2


def test_a_folders_name_is_not_taken_for_a_pattern(s3):
    bucket = s3.bucket()
    for run in ("run[1]", "run1"):
        s3.fs.pipe_file(f"{bucket}/{run}/S-0/chunk", b"S")
    open_folder(f"{bucket}/run[1]").remove_folder("S-0")
    assert [key.partition("/")[2] for key in s3.fs.find(bucket)] == ["run1/S-0/chunk"]


def test_storage_that_allows_no_deleting(s3, monkeypatch):
    out, call = f"{s3.bucket()}/out", S3FileSystem._call_s3

    async def refusing(self, method, *args, **kwargs):
        if method.startswith("delete"):
            raise PermissionError("Access Denied")
        return await call(self, method, *args, **kwargs)

    monkeypatch.setattr(S3FileSystem, "_call_s3", refusing)
    with pytest.warns(DataWarning, match="could not be removed") as said:
        write(out, 1)
    left = {Path(entry).name for entry in s3.fs.ls(out.removesuffix("out"))} - {"out"}
    assert left
    assert all(any(name in str(warning.message) for warning in said) for name in left)
    with pytest.warns(DataWarning), pytest.raises(StoreError, match="deleting is not allowed"):
        write(out, 2, overwrite=True)
    assert author(out) == 1


def test_another_machines_scratch_folder_goes_once_it_is_silent(tmp_path, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(leases, "_machine", lambda: "0" * 8)
        live, dead = work_folder(tmp_path), work_folder(tmp_path)
    os.utime(dead.name, (time.time() - 3 * 24 * 3600,) * 2)
    with live, dead:
        work_folder(tmp_path).cleanup()
        assert list(tmp_path.iterdir()) == [Path(live.name)]


@pytest.mark.parametrize(
    ("options", "holds"), [("rw,flock", True), ("rw,localflock", False), ("nolock,rw", False)]
)
def test_a_lock_that_other_machines_cannot_see_is_not_trusted(
    tmp_path, monkeypatch, options, holds
):
    mounts = [
        SimpleNamespace(mountpoint=at, opts=o) for at, o in {"/": "", tmp_path: options}.items()
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    (tmp_path / "saved").mkdir()
    (being_written := tmp_path / "saved/.state-000001.zip.0.part").touch()
    with open_folder(tmp_path / "saved").locked() as alone:
        assert alone == holds
    assert being_written.exists() != holds
