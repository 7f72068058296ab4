import numpy as np
import pytest
from sklearn.base import TransformerMixin
from sklearn.utils.estimator_checks import parametrize_with_checks

from fairaa_dask import AA, FairAA, FairKernelAA, KernelAA


class Supplied(TransformerMixin):
    """The checks pass no attribute, so this derives one from each row's own values."""

    def fit(self, X, y=None, *, sample_weight=None):
        z = attribute(X)
        if z is not None:  # whatever the rows and weights are, two groups must count
            counting = (
                np.ones(len(z)) if sample_weight is None else np.asarray(sample_weight).ravel()
            )
            if len(counting) == len(z) and len(set(z[counting > 0])) < 2:
                z[np.argmax(counting)] ^= 1
        return super().fit(X, sensitive_features=z, sample_weight=sample_weight)

    def fit_transform(self, X, y=None, *, sample_weight=None):
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def transform(self, X):
        return super().transform(X, sensitive_features=attribute(X))

    def predict(self, X):
        return super().predict(X, sensitive_features=attribute(X))

    def score(self, X, y=None):
        return super().score(X, sensitive_features=attribute(X))


class SuppliedFairAA(Supplied, FairAA):
    pass


class SuppliedFairKernelAA(Supplied, FairKernelAA):
    pass


def attribute(X):
    try:
        rows = np.asarray(X.toarray() if hasattr(X, "toarray") else X).real.astype(np.float32)
        return (np.sin(5 * np.nan_to_num(rows, posinf=0, neginf=0).sum(axis=1)) > 0).astype(int)
    except (ValueError, TypeError):
        # X is bad in some way, which the estimator must be left to find.
        return np.arange(len(X)) % 2 if hasattr(X, "__len__") else None


def expected_failures(estimator):
    reason = "the two fits agree to the solver's tolerance, not to seven digits"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [kind(2, n_init=1) for kind in (AA, SuppliedFairKernelAA)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks(
    [kind(2, n_init=1) for kind in (SuppliedFairAA, KernelAA)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_contract_of_the_other_two(estimator, check):
    check(estimator)
