import json

import numpy as np
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner

from fairaa_dask import FairAA, load
from fairaa_dask.cli import main
from tests.oracles import gap, mixture

pytestmark = pytest.mark.usefixtures("few_trees")
X, z = mixture(900)
NAMES = ["height", "[bold]weight", "âge", "reach", "grip"]


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def store(tmp_path):
    variables = {"X": (("row", "column"), X), "sex": ("row", z), "w": ("row", z + 1.0)}
    data = xr.Dataset(variables, {"column": np.array(NAMES, object)}).chunk(row=300)
    data.to_zarr(tmp_path / "data.zarr", consolidated=False)
    return tmp_path / "data.zarr"


@pytest.fixture
def fit(store, tmp_path):
    def command(*options, out=tmp_path / "result.zarr"):
        return run(
            "fit", store, "-k", 3, "--seed", 0, "--n-init", 1, "--no-audit", "--out", out, *options
        )

    return command


@pytest.mark.usefixtures("in_passes")
@pytest.mark.parametrize("params", [{}, {"equalize": "means"}], ids=str)
def test_the_command_is_the_python_fit(fit, params, tmp_path):
    flags = [f"--{name}={value}" for name, value in params.items()]
    result = fit("--sensitive", "sex", "--weights", "w", "--json", *flags)
    facts, stored = json.loads(result.stdout), xr.open_zarr(tmp_path / "result.zarr")
    model = FairAA(3, n_init=1, random_state=0, **params)
    model.fit(X, sensitive_features=z, sample_weight=z + 1.0)
    for name in ("objective", "rss", "explained_variance_ratio", "n_passes", "converged"):
        assert facts[name] == pytest.approx(getattr(model, f"{name}_"), rel=1e-5)
    np.testing.assert_allclose(stored["coefficients"], model.coefficients_, atol=1e-4)
    assert gap(stored["coefficients"].to_numpy(), z, z + 1.0) <= (1e-5 if params else 0.02)
    assert stored["archetypes"].dims == ("archetype", "feature")
    assert "sex" not in stored
    assert "pass 1: objective" in result.stderr
    assert "\x1b" not in result.stderr


def test_the_summary_in_words(fit):
    text = fit().stdout
    for words in ("plain archetypal analysis", "explained variance", "reads of X", "converged"):
        assert words in text
    assert sum(name in text for name in NAMES) >= 3


def test_a_terminal_gets_a_bar(fit, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "100%" in fit().stderr


def test_the_attribute_is_kept_only_when_asked(fit, tmp_path):
    fit("--sensitive", "sex", "--equalize", "means", "--keep-sensitive")
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "result.zarr")["sex"], z)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--sensitive", "gender"], "sex"),
        (["--var", "Y"], "'Y'"),
        (["--fairness", 1], "--sensitive"),
        (["--sensitive", "sex", "--fairness", 1, "--lam", 1], "only one"),
        (["--gamma", 1], "--kernel"),
        (["-k", 0], "at least 1"),
    ],
)
def test_a_mistake_is_one_message(fit, tmp_path, options, cause):
    result = fit(*options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["data.zarr"]


def test_nothing_is_replaced_unasked_or_by_a_failure(fit, store, tmp_path):
    fit()
    first = load(tmp_path / "result.zarr").rss_
    refused = fit("-k", 2)
    assert refused.exit_code == 2
    assert "--overwrite" in refused.stderr
    assert "checking the data" not in refused.stderr
    assert "never replaced" in fit("--overwrite", out=store).stderr

    zarr.open_group(store)["X"][5, 1] = np.nan
    assert "row 5" in fit("--overwrite").stderr
    assert load(tmp_path / "result.zarr").rss_ == first
    assert fit("-k", 2, "--overwrite", "--missing", "drop").exit_code == 0
    assert load(tmp_path / "result.zarr").coefficients_.shape == (899, 2)
