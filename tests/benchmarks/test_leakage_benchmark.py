"""The small form of the audit's benchmark meets its targets."""

import pytest

from benchmarks import datasets, leakage


@pytest.mark.slow
@pytest.mark.skipif(not datasets.has_real_data(), reason=datasets.NO_REAL_DATA)
def test_adult_leaks_at_the_constraint_and_not_more_than_X_when_blind(capsys):
    assert leakage.main(["--small"]) == 0
    assert capsys.readouterr().out.count("| met |") == 2
