"""The kernels' cache, and the one BLAS thread that makes a seeded fit repeatable."""

import gc
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fairaa_dask import KernelAA
from fairaa_dask.errors import FairAAError
from fairaa_dask.numerics import compiled
from fairaa_dask.numerics.compiled import Block, kernel


def blas_threads():
    """By library, since one that another test has loaded may be built for a single thread."""
    libraries = (each for each in threadpool_info() if each["user_api"] == "blas")
    return {each["filepath"]: each["num_threads"] for each in libraries}


def test_a_seeded_fit_has_the_same_bits_in_any_thread():
    X = np.random.default_rng(0).normal(size=(600, 6))

    def fit(_=None):
        return KernelAA(n_archetypes=3, n_init=1, random_state=0).fit(X).coefficients_

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = blas_threads()
        assert 2 in before.values()
        expected = fit()
        for S in pool.map(fit, range(2)):
            np.testing.assert_array_equal(S, expected)
        assert blas_threads() == before


def test_no_folder_for_the_cache_is_explained(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    with pytest.raises(FairAAError, match="Set NUMBA_CACHE_DIR"):
        kernel(eager=True)(lambda: 1)


def corner(X: Block):
    return X[0, 0]


def test_a_kernel_is_compiled_at_its_first_call_and_once_for_all_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    first = kernel(eager=True)(corner)
    assert not list(tmp_path.rglob("*.nbc"))
    blocks = [np.full((1, 1), number, np.float32) for number in range(8)]
    blocks[3].flags.writeable = False
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(first, blocks)) == list(range(8))
    assert len(list(tmp_path.rglob("*.nbc"))) == 1
    assert first(np.full((1, 1), 0.1)) == 0.1
    assert gc.isenabled()
    assert len(list(tmp_path.rglob("*.nbi"))) == 2, "no two dtypes share an index"

    with numba.core.event.install_recorder("numba:compile") as recorder:
        assert kernel(eager=True)(corner)(blocks[5]) == 5
    assert not recorder.buffer
    with pytest.raises(TypeError, match="takes no int64"):
        first(np.ones((1, 1), np.int64))


@pytest.mark.parametrize(("edited", "stale"), [("active_set.py", True), ("dual.py", False)])
def test_an_edit_outdates_only_the_kernels_that_import_it(edited, stale, tmp_path, monkeypatch):
    def digest(copy, addition):
        shutil.copytree(package, copy, ignore=shutil.ignore_patterns("__pycache__"))
        with (copy / edited).open("a") as file:
            file.write(addition)
        monkeypatch.setattr(compiled, "_PACKAGE", copy)
        return compiled._digest(copy / "gaps.py")

    package = compiled._PACKAGE
    assert (digest(tmp_path / "a", "") != digest(tmp_path / "b", "# edited\n")) == stale


@pytest.mark.slow
def test_processors_that_share_a_cache_share_no_file(tmp_path):
    script = tmp_path / "double.py"
    script.write_text(
        "from fairaa_dask.numerics.compiled import kernel\nkernel(eager=True)(lambda: 2)()\n"
    )
    for processor in ({}, {"NUMBA_CPU_NAME": "generic"}):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)} | processor
        subprocess.run([sys.executable, script], env=environment, check=True)
    assert len(list(tmp_path.rglob("*.nbi"))) == 2
