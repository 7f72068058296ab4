"""The small form of each benchmark runs, and meets every target that is about results."""

import json

import pytest

from benchmarks import (
    choosing,
    cluster,
    convergence,
    convert,
    datasets,
    export,
    gaps,
    grids,
    intervals,
    methods,
    overheads,
    quality,
    report,
    scale,
    significance,
    speed,
    sweep,
    trim,
    wild,
)
from benchmarks.peers import __main__ as peers

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("benchmarks")


@pytest.mark.parametrize(
    ("benchmark_module", "met"),
    [
        pytest.param(quality, 13 if datasets.has_real_data() else 5, id="quality"),
        pytest.param(scale, 3, id="scale"),
        pytest.param(cluster, 1, id="cluster"),
        pytest.param(speed, 2, id="speed"),
        pytest.param(methods, 4, id="methods"),
        pytest.param(sweep, 2, id="sweep"),
        pytest.param(choosing, 1, id="choosing"),
        pytest.param(convergence, 1, id="convergence"),
        pytest.param(convert, 1, id="convert"),
        pytest.param(grids, 2, id="grids"),
        pytest.param(export, 2, id="export"),
        pytest.param(trim, 6, id="trim"),
        pytest.param(gaps, 6 + datasets.has_real_data(), id="gaps"),
        pytest.param(intervals, 1, id="intervals"),
        pytest.param(significance, 10, id="significance"),
        pytest.param(overheads, 0, id="overheads"),
        pytest.param(wild, 2, id="wild"),
        pytest.param(report, 3, id="report"),
    ],
)
def test_small_form(benchmark_module, met, folder, capsys):
    status = benchmark_module.main(["--small", "--dir", str(folder)])
    table = capsys.readouterr().out
    assert status == 0, table
    assert table.count("| met |") == met, table


def test_small_form_of_peers(folder, capsys):
    status = peers.main(["--small", "--dir", str(folder)])
    table = capsys.readouterr().out
    assert status == 0, table
    assert table.count("| met |") == 4, table
    entries = json.loads((folder / "peers.json").read_text())["entries"]
    assert len(entries) == 7
    assert all(0 < entry["fits"][0]["error"] < 1 for entry in entries)
    assert (folder / "peers.png").read_bytes().startswith(b"\x89PNG")
