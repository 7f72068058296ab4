"""The seeded fits of `fits.py` give what they gave before, to rounding."""

import json

import pytest

from tests.pinned import fits

EXPECTED = json.loads(fits.EXPECTED.read_text())


@pytest.mark.parametrize("case", fits.CASES)
def test_a_seeded_fit_is_unchanged(case):
    found, expected = fits.figures(case), EXPECTED[case]
    assert found["counts"] == expected["counts"]
    for name in ("figures", "gap", "archetypes", "S"):
        assert found[name] == pytest.approx(expected[name], rel=1e-7, abs=1e-7), name
