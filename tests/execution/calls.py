"""Calls that tests send to workers, which cannot import a module of tests."""

import numpy as np
import zarr

from fairaa_dask import audit, load, sweep
from tests.execution.fits import coefficients, fit


def fit_and_save(store, out):
    fit(store).save(out)
    return coefficients(out)


def transform(store, result):
    group = zarr.open_group(store, mode="r")
    return np.asarray(load(result).transform(group["X"], sensitive_features=group["z"]))


def audit_and_sweep(store, result):
    group = zarr.open_group(store, mode="r")
    audited = audit(load(result), group["X"], sensitive_features=group["z"])
    swept = sweep(
        group["X"], 3, sensitive_features=group["z"], n_init=1, random_state=0, stability=0
    )
    return audited.verdict, swept.model(3).archetypes_
