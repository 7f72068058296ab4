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


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("benchmarks")


@pytest.mark.parametrize(
    ("benchmark_module", "met"),
    [
        pytest.param(quality, 13 if datasets.has_real_data() else 5, id="quality"),
        pytest.param(scale, 3, id="scale", marks=pytest.mark.slow),
        pytest.param(cluster, 1, id="cluster", marks=pytest.mark.slow),
        pytest.param(speed, 2, id="speed", marks=pytest.mark.slow),
        pytest.param(methods, 4, id="methods", marks=pytest.mark.slow),
        pytest.param(sweep, 2, id="sweep", marks=pytest.mark.slow),
        pytest.param(choosing, 1, id="choosing", marks=pytest.mark.slow),
        pytest.param(convergence, 1, id="convergence", marks=pytest.mark.slow),
        pytest.param(convert, 1, id="convert", marks=pytest.mark.slow),
        pytest.param(grids, 2, id="grids", marks=pytest.mark.slow),
        pytest.param(export, 2, id="export", marks=pytest.mark.slow),
        pytest.param(trim, 6, id="trim", marks=pytest.mark.slow),
        pytest.param(gaps, 5 + datasets.has_real_data(), id="gaps", marks=pytest.mark.slow),
        pytest.param(intervals, 1, id="intervals", marks=pytest.mark.slow),
        pytest.param(significance, 10, id="significance", marks=pytest.mark.slow),
        pytest.param(overheads, 0, id="overheads", marks=pytest.mark.slow),
        pytest.param(wild, 2, id="wild", marks=pytest.mark.slow),
        pytest.param(report, 3, id="report", marks=pytest.mark.slow),
    ],
)
def test_small_form(benchmark_module, met, folder, capsys):
    status = benchmark_module.main(["--small", "--dir", str(folder)])
    table = capsys.readouterr().out
    assert status == 0, table
    assert table.count("| met |") == met, table


@pytest.mark.slow
def test_small_form_of_peers(folder, capsys):
    status = peers.main(["--small", "--dir", str(folder)])
    table = capsys.readouterr().out
    assert status == 0, table
    assert table.count("| met |") == 4, table
    entries = json.loads((folder / "peers.json").read_text())["entries"]
    assert len(entries) == 7
    assert all(0 < entry["fits"][0]["error"] < 1 for entry in entries)
    assert (folder / "peers.png").read_bytes().startswith(b"\x89PNG")
