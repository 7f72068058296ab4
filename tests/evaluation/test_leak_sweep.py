"""A sweep over max_leak holds the fits that one would get alone, and shows what each leaks."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import FairAA, load, plot, sweep
from fairaa_dask.errors import InputError
from fairaa_dask.report import pictures, write_report
from tests.cli.conftest import command

pytestmark = pytest.mark.usefixtures("few_trees")
__all__ = ["command"]

QUICK = {"random_state": 0, "n_init": 1}
BUDGETS = [0.04, 0.1]
rng = np.random.default_rng(0)
z = rng.integers(2, size=600)
X = rng.dirichlet([0.5] * 3, 600) @ np.eye(3, 4) + rng.normal(0, 0.03, (600, 4)) + 0.1 * z[:, None]


def counted(S, groups):
    shares = pd.crosstab(np.unique(S, axis=0, return_inverse=True)[1], groups, normalize="columns")
    return 0.5 + np.abs(shares[0] - shares[1]).sum() / 4, len(shares)


@pytest.fixture(scope="module")
def swept():
    options = {"max_leak": BUDGETS[::-1], "stability": 1, "significance": False, **QUICK}
    return sweep(X, 3, sensitive_features=z, **options)


@pytest.mark.parametrize("budget", BUDGETS)
def test_each_model_is_a_fit_of_its_own(swept, budget):
    alone = FairAA(3, max_leak=budget, **QUICK).fit(X, sensitive_features=z)
    figures = swept.sel(k=3, max_leak=budget)
    assert_array_equal(swept.model(max_leak=budget).coefficients_, alone.coefficients_)
    assert_allclose([figures.leak_bound, figures.n_cells], counted(alone.coefficients_, z))
    assert figures.explained_variance_ratio == alone.explained_variance_ratio_
    assert 0.5 < figures.leak_expected <= 0.5 + budget + 1e-6


def test_it_is_stored_whole(swept, tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "_image", lambda draw, width: "data:,")
    swept.save(tmp_path / "sweep.zarr")
    loaded = load(tmp_path / "sweep.zarr")
    xr.testing.assert_identical(loaded, swept)
    S = loaded.sel(max_leak=0.1).model().transform(X, sensitive_features=z)
    assert_allclose(S, swept.model(3, 0.1).coefficients_)
    write_report(loaded, tmp_path / "sweep.html")
    assert "max_leak=[0.04, 0.1]" in (tmp_path / "sweep.html").read_text()


def test_the_tradeoff_shows_the_leak_on_new_rows(swept):
    ax = plot.tradeoff(swept, ax=Figure().subplots())
    points = np.column_stack([swept.leak_expected[0], swept.explained_variance_ratio[0]])
    assert_array_equal(ax.lines[-1].get_xydata(), points)
    assert [text.get_text() for text in ax.texts] == ["0.04", "0.1"]


def test_no_dot_hides_another_when_the_mixtures_are_few(swept):
    model = swept.model(max_leak=0.04)
    ax = plot.simplex(model, ax=Figure().subplots())
    dots = np.vstack([each.get_offsets() for each in ax.collections[len(ax.collections) // 2 :]])
    assert len(np.unique(dots, axis=0)) == len(X) > 10 * model.n_cells_


def test_one_kind_of_strength_at_a_time(swept):
    with pytest.raises(InputError, match="fairness and max_leak"):
        sweep(X, 3, sensitive_features=z, fairness=1, max_leak=0.1)
    with pytest.raises(InputError, match="need an attribute"):
        sweep(X, 3, max_leak=0.1)
    with pytest.raises(InputError, match="over max_leak"):
        swept.model(lam=0.1)


def test_the_commands(command):
    pd.DataFrame(X, columns=list("abcd")).assign(z=z).to_parquet("x.parquet")
    options = "x.parquet -k 3 --seed 0 --n-init 1 --no-audit --max-leak"
    for name in ("fit", "sweep"):
        assert "--max-leak needs an attribute" in command(f"{name} {options} 0.1 --out r", 2).output
    command(f"fit {options} 0.1 --sensitive z --out r")
    model = load("r")
    expected = counted(np.asarray(model.coefficients_), z)
    assert_allclose((model.leak_bound_, model.n_cells_), expected)
    line = f"sweep {options} 0.1,0.04 --sensitive z --stability 0 --out s --overwrite"
    line += " --no-significance"
    table = command(line).stdout.partition("reads of X")[2].splitlines()[2:5]
    heading, _, row = map(str.split, table)
    shown = dict(zip(heading, row, strict=True))
    assert (shown["counted"], shown["mixtures"]) == (f"{expected[0]:.3f}", str(expected[1]))
    last = json.loads(command(f"{line} --json").stdout)["cells"][-1]
    assert_allclose([last["max_leak"], last["leak_bound"], last["n_cells"]], [0.1, *expected])
