import dask
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from fairaa_dask import FairAA, audit, sweep
from fairaa_dask.cli import main
from fairaa_dask.report import pictures


@pytest.fixture(scope="package")
def table():
    """Its names would be markup if they were not escaped."""
    rng = np.random.default_rng(0)
    codes = np.arange(900) % 2
    S = rng.gamma(np.array([[2, 1, 0.3], [0.3, 1, 2]])[codes])
    X = S / S.sum(axis=1, keepdims=True) @ rng.normal(size=(3, 4)) + rng.normal(0, 0.05, (900, 4))
    names = ["<script>alert(1)</script>", "{{ 7 * 7 }} $a$", "身長 à 5€", "unbroken" * 12]
    z = pd.Series(np.array(["<i>a</i>", '"b" & c'])[codes], name="<u>kind</u>")
    return pd.DataFrame(X, columns=names), z


@pytest.fixture(scope="package")
def model(table):
    X, z = table
    with dask.config.set({"fairaa.sample-rows": 500}):
        model = FairAA(3, standardize=True, random_state=5).fit(X, sensitive_features=z)
    audit(model, X, sensitive_features=z)
    return model


@pytest.fixture(scope="package")
def swept(table):
    X, z = table
    options = {"fairness": [0, np.inf], "audit": False, "stability": 0, "random_state": 0}
    options |= {"significance": False}
    return sweep(X[:150], range(2, 5), sensitive_features=z[:150], n_init=1, **options)


@pytest.fixture(scope="package")
def page(model, tmp_path_factory):
    """Made by the command, from a store whose S would raise if it were read."""
    folder = tmp_path_factory.mktemp("report")
    model.save(folder / "result.zarr")
    (folder / "result.zarr" / "coefficients" / "c" / "0" / "0").write_bytes(b"unreadable")
    arguments = ["report", str(folder / "result.zarr"), "--out", str(folder / "report.html")]
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return folder / "report.html"


@pytest.fixture(autouse=True)
def _undrawn(monkeypatch):
    """Drawing takes most of the time. The shared `page` has its pictures, as it is made first."""
    monkeypatch.setattr(pictures, "_image", lambda draw, width: "data:,")
