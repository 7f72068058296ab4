"""The benchmark of max_leak finds a leak where there is one, and its small form runs."""

import numpy as np
import pytest

from benchmarks import datasets, leak


@pytest.mark.slow
def test_read_back_finds_the_best_accuracy_of_a_known_population():
    rng = np.random.default_rng(0)
    z = (rng.random(2000) < 0.2).astype(int)
    found = leak.read_back(np.eye(2)[z ^ (rng.random(2000) < 0.3)], z)
    assert abs(found.score - 0.7) < found.margin < 0.04


@pytest.mark.slow
@pytest.mark.skipif(not datasets.has_real_data(), reason=datasets.NO_REAL_DATA)
def test_sex_is_not_read_back_from_new_rows_of_ansur(capsys):
    assert leak.main(["--small", "--only", "tables"]) == 0
    assert capsys.readouterr().out.count("| met |") == 1


@pytest.mark.slow
def test_a_store_is_fitted_within_the_budget_and_the_reads(tmp_path, capsys):
    assert leak.main(["--small", "--only", "large", "--dir", str(tmp_path)]) == 0
    assert capsys.readouterr().out.count("| met |") == 2
