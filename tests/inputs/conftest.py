import itertools
import json
import shlex
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

from fairaa_dask.cli import main
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.summary import Conversion
from fairaa_dask.inputs.tables import convert


@pytest.fixture
def fairaa(tmp_path, monkeypatch):
    """Run a command in the test's folder. It returns the JSON summary, if one is asked for."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, fails=False):
        words = [*line.split(), *map(str, more)]
        words += ["--seed", "0", "--n-init", "1", "--no-audit"] * (words[0] == "fit")
        done = CliRunner().invoke(main, words, catch_exceptions=False)
        assert done.exit_code == 2 * fails, done.output
        return json.loads(done.stdout) if "--json" in words else done.output

    return run


@pytest.fixture
def people():
    """Noisy mixtures of three corners, in eighths so that every dtype and file holds them."""
    rng = np.random.default_rng(0)
    X = rng.dirichlet([0.5] * 3, 120) @ rng.uniform(2, 12, (3, 4)) + rng.normal(0, 0.2, (120, 4))
    frame = pd.DataFrame(np.round(X * 8) / 8, columns=list("abcd"))
    return frame.assign(sex=rng.choice(["f", "m"], 120), w=rng.integers(1, 4, 120))


@pytest.fixture
def sea():
    """A field with land in one corner."""
    rng = np.random.default_rng(0)
    values = np.tensordot(rng.dirichlet([0.5] * 3, 60), rng.normal(size=(3, 5, 6)), 1)
    values += rng.normal(0, 0.05, values.shape)
    values[:, :2, :2] = np.nan
    coords = {
        "time": pd.date_range("2000", periods=60, freq="MS"),
        "lat": ("lat", np.linspace(-60, 80, 5), {"units": "degrees_north"}),
        "lon": np.arange(6) * 60.0,
        "era": ("time", np.arange(60, dtype=np.int32) // 30),
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "sst", {"units": "K"})


@dataclass
class Converted:
    summary: Conversion
    data: xr.Dataset

    @property
    def rows(self):
        return self.data.X.values.tolist()

    @property
    def features(self):
        return self.data.feature.values.tolist()

    @property
    def warnings(self):
        return "\n".join(self.summary.warnings)

    def column(self, name):
        return self.data[name].values.tolist()

    def groups(self, name):
        labels = self.data[name].attrs["labels"]
        return [labels[code] for code in self.column(name)]


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(tmp_path, write):
    """Convert paths, or the content of one file, and open the store with plain xarray."""
    counter = itertools.count()

    def read(inputs, *, encoder=None, need_sensitive=True, **options):
        inputs = write(inputs) if isinstance(inputs, str | bytes) else inputs
        out = tmp_path / "stores" / f"{next(counter)}.zarr"
        summary = convert(
            inputs, out, TableOptions(**options), encoder=encoder, need_sensitive=need_sensitive
        )
        return Converted(summary, xr.open_zarr(out, chunks=None).load())

    return read


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert status in (None, result.exit_code), result.output
        return result.output

    return run
