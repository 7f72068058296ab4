"""The small form of the benchmark of the default fair fit runs."""

import pytest

from benchmarks import datasets, hiding


@pytest.mark.slow
@pytest.mark.skipif(not datasets.has_real_data(), reason=datasets.NO_REAL_DATA)
def test_sex_is_not_read_back_from_new_rows_of_ansur(capsys):
    assert hiding.main(["--small", "--only", "tables"]) == 0
    assert capsys.readouterr().out.count("| met |") == 2


@pytest.mark.slow
def test_a_store_takes_one_more_read_than_at_equal_means(tmp_path, capsys):
    hiding.main(["--small", "--only", "large", "--dir", str(tmp_path)])
    [line] = [each for each in capsys.readouterr().out.splitlines() if "more read" in each]
    assert line.endswith("| met |")
