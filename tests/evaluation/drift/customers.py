"""A population with long tails, ties, gaps, rare labels and weights, and ways to change it."""

import warnings

import numpy as np
import pandas as pd

from fairaa_dask import AA, FairAA

REGIONS = [f"region {i}" for i in range(12)]
_REGION_SHARES = 0.55 ** np.arange(12) / (0.55 ** np.arange(12)).sum()


def customers(n, seed, mix=(0.4, 0.4, 0.4)):
    rng = np.random.default_rng([seed, n])
    S = rng.dirichlet(mix, n)
    return pd.DataFrame(
        {
            "age": np.round(S @ [25, 45, 70] + rng.normal(0, 4, n)),
            "income": np.exp(S @ [9.5, 11, 10] + rng.normal(0, 0.5, n)),
            "visits": rng.poisson(S @ [12, 3, 1]),
            "savings": rng.lognormal(7, 1, n) * (rng.random(n) < 0.05 + 0.4 * S[:, 2]),
            "score": np.where(rng.random(n) < 0.05, np.nan, S @ [0, 2, -2] + rng.normal(0, 0.4, n)),
            "region": pd.Categorical.from_codes(rng.choice(12, n, p=_REGION_SHARES), REGIONS),
            "sex": pd.Categorical.from_codes(1 * (rng.random(n) < 0.3 + 0.4 * S[:, 1]), ["f", "m"]),
            "weight": rng.uniform(0.5, 1.5, n) * (1 + 3 * (S[:, 0] > 0.8)),
        }
    )


def fitted(table, kind=AA, weighted=False, **params):
    model = kind(3, categorical="region", n_init=1, random_state=0, **params)
    with warnings.catch_warnings(action="ignore"):
        if weighted:
            return model.fit(table, sensitive_features="sex", sample_weight="weight")
        return model.fit(table.drop(columns="weight"), sensitive_features="sex")


KINDS = [{}, {"weighted": True}, {"kind": FairAA, "equalize": "means"}]
