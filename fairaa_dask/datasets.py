"""Synthetic data with known archetypes, for the demo and for trying things out."""

import numpy as np

from fairaa_dask.storage.format import DATA, create_array, write_array
from fairaa_dask.storage.locations import Location
from fairaa_dask.storage.publishing import publishing

_FEATURES = ("sprint", "endurance", "strength", "height", "reach", "flexibility")
_ARCHETYPES = np.array([[9, 2, 6, 5, 5, 4], [3, 9, 2, 4, 4, 7], [2, 3, 9, 8, 8, 2]])
_SHARES = np.array([[1.0, 0.9, 0.4], [0.6, 0.5, 1.1]])
"""The Dirichlet parameters of each group's mixtures, of shape (groups, K)."""
_SECOND_GROUP_SHARE = 0.4
_NOISE = 0.4
"""The noise's standard deviation: small beside the archetypes' spread, so they stay visible."""
_CHUNK = 2**18
"""The rows that are drawn and stored at once. Changing it changes the data that a seed gives."""


def write_athletes(path: Location, rows: int, *, seed: int = 0, overwrite: bool = False) -> None:
    """Write a store of made-up athletes, a chunk at a time: `X`, and the attribute `group`.

    Each is a noisy mixture of a sprinter, a distance runner and a thrower, and the two groups
    differ in their typical mixture.
    """
    with publishing(path, DATA, overwrite=overwrite) as store:
        chunk, d = min(rows, _CHUNK), len(_FEATURES)
        X = create_array(store, "X", ("sample", "feature"), (rows, d), np.float32, (chunk, d))
        group = create_array(
            store, "group", ("sample",), (rows,), np.int8, (chunk,), {"labels": ["a", "b"]}
        )
        store.attrs["athletes"] = [rows, seed]
        write_array(store, "feature", ("feature",), _FEATURES)
        for start in range(0, rows, chunk):
            rng, at = np.random.default_rng([seed, start]), slice(start, min(rows, start + chunk))
            codes = (rng.random(at.stop - start) < _SECOND_GROUP_SHARE).astype(np.int8)
            shares = rng.gamma(_SHARES[codes])
            shares /= shares.sum(axis=1, keepdims=True)
            X[at] = shares @ _ARCHETYPES + rng.normal(0, _NOISE, (len(codes), d))
            group[at] = codes
