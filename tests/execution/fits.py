"""The fit that these tests run: small, yet in several passes of several tasks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import zarr
from click.testing import CliRunner

from fairaa_dask import FairAA
from fairaa_dask.cli import main

ROWS, COLUMNS, CHUNK = 12_000, 8, 4000
BUDGETS = {"fairaa.sample-rows": 1000, "fairaa.span-bytes": CHUNK * COLUMNS * 8}


def write_data(location, seed=0, chunks=(CHUNK, COLUMNS), **options):
    rng = np.random.default_rng(seed)
    z = rng.integers(0, 2, ROWS)
    S = rng.dirichlet([0.3, 0.3, 0.3], ROWS)
    X = S @ rng.normal(0, 3, (3, COLUMNS)) + 0.3 * z[:, None] + rng.normal(0, 0.1, (ROWS, COLUMNS))
    group = zarr.create_group(str(location), **options)
    group.create_array("X", data=X, chunks=chunks, compressors=None)
    group.create_array("z", data=z.astype(np.int8), chunks=(CHUNK,))
    return location


def estimator(equalize="means", **params):
    return FairAA(n_archetypes=3, equalize=equalize, n_init=1, random_state=0, **params)


def fit(store, **params):
    group = store if isinstance(store, zarr.Group) else zarr.open_group(str(store), mode="r")
    return estimator(**params).fit(group["X"], sensitive_features=group["z"])


def fit_words(store, out):
    options = ["-k", "3", "--sensitive", "z", "--seed", "0", "--n-init", "1", "--no-audit"]
    return ["fit", str(store), *options, "--equalize", "means", "--out", str(out)]


def fairaa(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def coefficients(result):
    return zarr.open_array(f"{result}/coefficients", mode="r")[:]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


@dataclass
class Reference:
    """The uninterrupted fit on local threads."""

    store: Path
    result: Path

    def assert_same(self, result):
        np.testing.assert_array_equal(coefficients(result), coefficients(self.result))
