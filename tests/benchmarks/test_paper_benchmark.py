"""The small form of the benchmark of the paper's experiments."""

import pytest

from benchmarks import datasets, paper


@pytest.mark.slow
@pytest.mark.skipif(not datasets.has_real_data(), reason=datasets.NO_REAL_DATA)
def test_the_papers_table_and_targets(capsys):
    status = paper.main(["--small"])
    output = capsys.readouterr().out
    assert (status, output.count("| met |")) == (0, 3), output
    rows = [line.split(" | ")[2:5] for line in output.splitlines() if line.startswith("| toy")]
    plain, fair, _ = ([float(value) for value in row] for row in rows)
    assert plain == pytest.approx([0.996, 0.228, 0.89], abs=0.05)
    assert fair[1] < 0.02
    assert fair[2] < 0.6
