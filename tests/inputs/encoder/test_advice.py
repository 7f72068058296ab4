"""Each message about a table's columns gives advice that works when it is typed as it stands."""

import re
import shlex
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from fairaa_dask import AA
from fairaa_dask.errors import DataWarning, InputError

N = 40
MANY = [f"{3.5 + (7 * n) % N}" for n in range(N)]
NAN = np.nan


def mostly(values, *others):
    return [*others, *(values * N)[len(others) : N]]


# The cells of the column "the x", the options, the advice to follow, and the first row of X.
CASES = {
    "a word": (mostly(MANY, "n, a"), {}, "na", [1, NAN]),
    "mostly one word": (mostly(["?", "?", "4"]), {}, "na", [1, NAN]),
    "infinity": (mostly(MANY, "-inf"), {}, "na", [1, NAN]),
    "a label that is a gap": (
        mostly(["u", "v"], "?"),
        {"categorical": "auto"},
        "na",
        [1, NAN, NAN],
    ),
    "off the scale": (
        mostly(["lo", "hi"], "Don't know"),
        {"ordinal": ["lo", "hi"]},
        "na",
        [1, NAN],
    ),
    "a code": (mostly(MANY, "-999", "-999"), {}, "as_is", [1, -999]),
    "an ID": ([str(n + 5) for n in range(N)], {}, "as_is", [1, 5]),
    "spellings": (mostly(["cook"], "Cook"), {"categorical": "auto"}, "as_is", [1, 1, 0]),
    "genotypes": (mostly(["AA", "Aa"]), {"categorical": "auto"}, "as_is", [1, 1, 0]),
}
COMMAND_ONLY = {
    "a word, left out": (mostly(MANY, "x"), "", "exclude", [1]),
    "words as numbers": (mostly(["u", "v"]), "--columns 'a,the x'", "categorical", [1, 1, 0]),
    "text": (mostly(["u", "v"]), "", "categorical", [1, 1, 0]),
    "a decimal comma": (mostly(["1,234", "12"]), "", "decimal", [1, 1.234]),
    "choices": (mostly(["1,2", "1,3"]), "", "decimal", [1, 1.2]),
    "a positive code": (mostly(MANY, "99999"), "", "na", [1, NAN]),
    "a gap": (mostly(MANY, ""), "--missing error", "missing", [2, 10.5]),
}


def frame_of(cells):
    return pd.DataFrame({"a": np.arange(N) % 7 + 1, "the x": cells})


def follow(command, cells, options, option):
    frame_of(cells).to_csv("t.csv", index=False)
    line = f"convert t.csv {options} --out t.zarr --overwrite"
    output = command(line, status=None)
    word = r"""(?:'[^']*'|"[^"]*"|[^\s'")])+"""
    advice = re.search(rf"--{option.replace('_', '-')}[ =]{word}", output)[0].removesuffix(".")
    command(f"{line} {advice}")
    return xr.open_zarr("t.zarr").X.values[0]


@pytest.mark.parametrize(("cells", "given", "option", "row"), CASES.values(), ids=CASES)
def test_advice_works_in_a_command_and_in_python(command, cells, given, option, row):
    params = given | ({"ordinal": {"the x": given["ordinal"]}} if "ordinal" in given else {})
    flags = {x: y if isinstance(y, str) else f"the x={','.join(y)}" for x, y in given.items()}
    options = " ".join(f"--{name} {shlex.quote(value)}" for name, value in flags.items())
    np.testing.assert_array_equal(follow(command, cells, options, option), row)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        try:
            AA(1, **params).fit(frame_of(cells))
            said = " ".join(str(each.message) for each in caught)
        except InputError as error:
            said = str(error)
        advice = eval(f"dict({re.search(rf'{option}=.+?]', said)[0]})")
        model = AA(1, **params, **advice).fit(frame_of(cells))
    stored = xr.open_zarr("t.zarr").X.values
    assert model.archetypes_.shape[1] == len(row)
    np.testing.assert_allclose(model.archetypes_[0], np.nanmean(stored, axis=0), rtol=0.05)


@pytest.mark.parametrize(
    ("cells", "given", "option", "row"), COMMAND_ONLY.values(), ids=COMMAND_ONLY
)
def test_advice_on_a_file_works(command, cells, given, option, row):
    np.testing.assert_array_equal(follow(command, cells, given, option), row)
