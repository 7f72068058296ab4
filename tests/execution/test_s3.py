"""Fits from and to a real S3 server, which is not always well."""

import logging
import random
import re

import cloudpickle
import dask
import fsspec
import numpy as np
import pytest
import zarr

from fairaa_dask import load
from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.execution import graphs
from fairaa_dask.storage.locations import exists, open_store, resolve
from tests.execution import faults
from tests.execution.fits import ROWS, fairaa, fit, fit_words, write_data
from tests.storage.s3 import FAILURE, KEY, SECRET
from tests.storage.writers import author, write

ONE_RETRY = {"fairaa.storage-retries": 1}


@pytest.fixture(scope="module")
def store(s3_server):
    return write_data(f"{s3_server.bucket()}/data.zarr")


@pytest.mark.slow
def test_a_cluster_on_storage_that_fails_now_and_then(s3, store, cluster, reference):
    out, rng = f"{s3.bucket()}/result.zarr", random.Random(0)
    s3.fails = lambda method, path: rng.random() < 0.04
    done = fairaa(*fit_words(store, out), "--scheduler", cluster.scheduler_address)
    s3.fails = None
    assert done.exit_code == 0, done.output
    assert s3.failures > 10
    reference.assert_same(out)
    assert len(s3.fs.ls(out.rpartition("/")[0])) == 1


def test_input_that_fails_for_good(s3, store, tmp_path):
    s3.fails = lambda method, path: path.endswith("/X/c/2/0")
    with dask.config.set(ONE_RETRY):
        done = fairaa(*fit_words(store, tmp_path / "result.zarr"))
    assert done.exit_code == 2
    assert f"of {store}/X" in done.stderr
    assert FAILURE in done.stderr
    assert s3.failures == 2


def test_a_users_own_array_is_asked_no_more_often(s3, store):
    group = zarr.open_group(store, mode="r")
    s3.fails = lambda method, path: path.endswith("/X/c/2/0")
    with dask.config.set(ONE_RETRY), pytest.raises(OSError, match=FAILURE):
        fit(group)
    assert s3.failures == 2


@pytest.mark.parametrize("code", ["ServiceUnavailable", "SlowDown"])
@pytest.mark.parametrize("failing", ["GET", "POST"], ids=["listing", "deleting"])
def test_one_failure_does_not_stop_zarr_from_clearing_a_folder(s3, code, failing):
    out = f"{s3.bucket()}/out"
    s3.fs.pipe_file(f"{out}/old/c/0", b"chunk")
    s3.fails, s3.code = lambda method, path: method == failing and not s3.failures, code
    zarr.create_group(open_store(out, read_only=False), overwrite=True)
    assert s3.failures == 1
    assert s3.fs.find(out) == [f"{out.removeprefix('s3://')}/zarr.json"]


@pytest.mark.parametrize(
    "on_workers", [None, pytest.param("the-workers-key", marks=pytest.mark.slow)]
)
def test_workers_encrypt_as_configured(s3, client, reference, monkeypatch, on_workers):
    def encrypting(key):
        return {"s3_additional_kwargs": {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": key}}

    out = f"{s3.bucket()}/mixtures.zarr"
    monkeypatch.setitem(fsspec.config.conf, "s3", encrypting("the-drivers-key"))
    if on_workers:
        client.run(faults.configure_s3, encrypting(on_workers))
    keys, answer = set(), s3._moto

    def recorded(request, start_response):
        upload = request["REQUEST_METHOD"] == "PUT" and "HTTP_X_AMZ_COPY_SOURCE" not in request
        if upload and "coefficients/c/" in request["PATH_INFO"]:
            keys.add(request.get("HTTP_X_AMZ_SERVER_SIDE_ENCRYPTION_AWS_KMS_KEY_ID"))
        return answer(request, start_response)

    monkeypatch.setattr(s3, "_moto", recorded)
    words = ["--out", out, "--scheduler", client.scheduler.address]
    assert fairaa("transform", reference.result, reference.store, *words).exit_code == 0
    assert keys == {on_workers or "the-drivers-key"}


def test_workers_sign_with_their_configured_credentials(s3, store, client, reference, monkeypatch):
    def signing(key):
        return {"client_kwargs": {"aws_access_key_id": key, "aws_secret_access_key": SECRET}}

    monkeypatch.setitem(fsspec.config.conf, "s3", signing("driver"))
    client.run(faults.configure_s3, signing("worker"))
    signers, answer = set(), s3._moto

    def recorded(request, start_response):
        signers.add(re.search(r"Credential=([^/]*)", request["HTTP_AUTHORIZATION"])[1])
        return answer(request, start_response)

    monkeypatch.setattr(s3, "_moto", recorded)
    options = {"client_kwargs": signing("driver")["client_kwargs"] | {"region_name": "us-east-1"}}
    group = zarr.open_group(store, mode="r", storage_options=options)
    load(reference.result).score(group["X"], sensitive_features=group["z"])
    assert signers == {"driver", "worker"}


def test_output_that_fails_for_good_spares_the_old_result(s3, reference):
    write(out := f"{s3.bucket()}/result.zarr", 1)
    s3.fails = lambda method, path: method == "PUT" and "/new/member_row/c/" in path
    with dask.config.set(ONE_RETRY), pytest.raises(StoreError, match=f"Cannot write {out}"):
        load(reference.result).save(out, overwrite=True)
    s3.fails = None
    assert author(out) == 1


def test_a_failure_is_never_taken_for_an_absence(s3, store):
    s3.fails = lambda method, path: True
    with dask.config.set(ONE_RETRY):
        with pytest.raises(OSError, match="Internal Server Error"):
            exists(store)
        with pytest.raises(OSError, match=f"Internal Server Error|{FAILURE}"):
            zarr.open_group(open_store(store), mode="r")


@pytest.mark.parametrize(
    ("out", "cause"), [("s3://absent", "name a folder"), ("s3://absent/a", "")]
)
def test_an_output_without_a_bucket(s3, out, cause):
    with pytest.raises(StoreError, match=f"Cannot write {out}: {cause}"):
        write(out, 1)
    assert not s3.fs.exists("absent")


@pytest.mark.slow
def test_a_work_folder_on_s3(s3, client, tmp_path):
    columns, work = write_data(tmp_path / "columns.zarr", chunks=(ROWS, 4)), s3.bucket()
    with dask.config.set({"fairaa.stream-bytes": 10**5}):
        model = fit(columns, work_dir=work)
        with dask.config.set(scheduler="threads"):
            np.testing.assert_array_equal(model.archetypes_, fit(columns).archetypes_)
    assert s3.fs.find(work) == []


@pytest.mark.slow
def test_credentials_reach_no_graph_log_or_store(s3, store, client, monkeypatch, caplog):
    sent, run = [], graphs.run

    def recorded(graph, *args, **kwargs):
        sent.append(cloudpickle.dumps(graph))
        return run(graph, *args, **kwargs)

    monkeypatch.setattr(graphs, "run", recorded)
    caplog.set_level(logging.DEBUG, "fairaa_dask")
    out = f"{s3.bucket()}/result.zarr"
    # Given by hand, they would be pickled with the array.
    options = {"key": KEY, "secret": SECRET, "client_kwargs": {"region_name": "us-east-1"}}
    fit(zarr.open_group(store, mode="r", storage_options=options)).save(out)

    assert all(b"s3://" in graph for graph in sent)
    logs = caplog.text + str(client.get_worker_logs()) + str(client.get_scheduler_logs())
    everything = b"".join([*sent, logs.encode(), *s3.fs.cat(s3.fs.find(out)).values()])
    assert KEY.encode() not in everything
    assert SECRET.encode() not in everything


@pytest.mark.parametrize(
    "url",
    [
        f"s3://{KEY}:{SECRET}@bucket/data.zarr",
        f"s3://{KEY}:a/{SECRET}@bucket/data.zarr",
        f"s3://bucket/data.zarr?X-Amz-Signature={SECRET}",
    ],
)
def test_a_url_with_credentials_is_refused_and_not_shown(s3, url, reference, tmp_path):
    with pytest.raises(InputError, match="environment"):
        resolve(url)
    for words in (fit_words(url, tmp_path / "result.zarr"), fit_words(reference.store, url)):
        done = fairaa(*words)
        assert done.exit_code == 2
        assert SECRET not in done.output
