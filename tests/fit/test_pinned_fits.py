"""The seeded fits of `pinned.py` give what they gave before, to rounding."""

import json

import pytest

from tests.fit import pinned

EXPECTED = json.loads(pinned.EXPECTED.read_text())


@pytest.mark.parametrize("case", pinned.CASES)
def test_a_seeded_fit_is_unchanged(case):
    found, expected = pinned.figures(case), EXPECTED[case]
    assert found["counts"] == expected["counts"]
    for name in ("figures", "gap", "archetypes", "S"):
        assert found[name] == pytest.approx(expected[name], rel=1e-7, abs=1e-7), name
