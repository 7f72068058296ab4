"""The commands' cluster options."""

import os
import socket

import dask
import psutil
import pytest
import zarr
from distributed import default_client

from fairaa_dask import load
from fairaa_dask.cli.cluster import connected
from tests.execution.fits import fairaa, fit_words
from tests.processes import forked_workers

NONE = dict.fromkeys(["scheduler", "scheduler_file", "workers", "threads", "memory_limit", "wait"])


@pytest.fixture
def refused(reference, tmp_path):
    def refused(*options):
        done = fairaa(*fit_words(reference.store, tmp_path / "result.zarr"), *options)
        assert done.exit_code == 2, done.output
        assert "Traceback" not in done.output
        assert not (tmp_path / "result.zarr").exists()
        return done.stderr

    return refused


@pytest.fixture
def port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.mark.parametrize("prefix", ["", "tcp://", "tls://", "nonsense://"])
def test_a_scheduler_that_refuses(refused, port, prefix):
    address = f"127.0.0.1:{port.getsockname()[1]}"
    assert address in refused("--scheduler", prefix + address, "--wait", "0.3")


def test_a_port_that_never_answers(refused, port):
    port.listen()
    address = f"127.0.0.1:{port.getsockname()[1]}"
    assert address in refused("--scheduler", address, "--wait", "0.3")


def test_certificates_that_are_not_there(refused, port, tmp_path):
    address = f"tls://127.0.0.1:{port.getsockname()[1]}"
    tls = {"ca-file": "ca.pem", "client.cert": "node.pem"}
    with dask.config.set({f"distributed.comm.tls.{k}": str(tmp_path / v) for k, v in tls.items()}):
        message = refused("--scheduler", address, "--wait", "0.3")
    assert address in message
    assert "No such file" in message


def test_a_scheduler_without_workers(refused, empty_cluster):
    message = refused("--scheduler", empty_cluster.scheduler_address, "--wait", "1.5")
    assert f"{empty_cluster.scheduler_address} has had no workers for 1.5 s" in message


@pytest.mark.parametrize("content", [None, "", "[]", '{"type": "Scheduler"}'])
def test_a_scheduler_file_without_an_address(refused, tmp_path, content):
    file = tmp_path / "scheduler.json"
    if content is not None:
        file.write_text(content)
    assert str(file) in refused("--scheduler-file", file, "--wait", "0.1")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--workers 2 --scheduler-file s.json", "Give one of them"),
        ("--scheduler-file s.json --threads 2", "--threads"),
        ("--scheduler=", "--scheduler is empty"),
        ("--memory-limit 1GiB", "--workers"),
        ("--workers 1 --memory-limit lots", "'lots'"),
        ("--workers 1 --memory-limit 4", "as in 2GiB"),
        ("--workers 0", "--workers"),
        ("--wait 0", "--wait"),
        ("--wait nan", "--wait"),
    ],
)
def test_options_that_make_no_sense(refused, options, cause):
    assert cause in refused(*options.split())


def test_threads_without_workers():
    with connected(NONE | {"threads": 3}):
        assert dask.config.get("num_workers") == 3


def listening(processes):
    found = (each for process in processes for each in process.net_connections())
    return {each.laddr for each in found if each.status == psutil.CONN_LISTEN}


def test_a_local_cluster_is_private_and_leaves_nothing(reference):
    driver, environment = psutil.Process(), dict(os.environ)
    before = listening([driver])
    with forked_workers(), connected(NONE | {"workers": 1, "threads": 2, "memory_limit": "1GiB"}):
        client = default_client()
        (facts,) = client.scheduler_info()["workers"].values()
        assert (facts["nthreads"], facts["memory_limit"]) == (2, 2**30)
        worker = psutil.Process(*client.run(os.getpid).values())
        ports = listening([driver, worker]) - before
        assert len(ports) >= 4
        assert {port.ip for port in ports} == {"127.0.0.1"}
        group, model = zarr.open_group(reference.store, mode="r"), load(reference.result)
        score = model.score(group["X"], sensitive_features=group["z"])
    assert score == pytest.approx(model.explained_variance_ratio_)
    assert not worker.is_running()
    assert dict(os.environ) == environment
