import itertools
import shlex
from dataclasses import dataclass

import pytest
import xarray as xr
from click.testing import CliRunner

from fairaa_dask.cli import main
from fairaa_dask.inputs.encoder.options import TableOptions
from fairaa_dask.inputs.encoder.summary import Conversion
from fairaa_dask.inputs.tables import convert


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
