"""The kernels' cache, and the one BLAS thread that makes a seeded fit repeatable."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fairaa_dask import KernelAA
from fairaa_dask.errors import FairAAError
from fairaa_dask.numerics.compiled import kernel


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


@pytest.mark.slow
def test_processors_that_share_a_cache_share_no_file(tmp_path):
    script = tmp_path / "double.py"
    script.write_text(
        "from fairaa_dask.numerics.compiled import kernel\nkernel(eager=True)(lambda: 2)\n"
    )
    for processor in ({}, {"NUMBA_CPU_NAME": "generic"}):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)} | processor
        subprocess.run([sys.executable, script], env=environment, check=True)
    assert len(list(tmp_path.rglob("*.nbi"))) == 2
