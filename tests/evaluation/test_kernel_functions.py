import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from fairaa_dask import KernelAA, audit, load
from fairaa_dask.errors import InputError


def test_a_model_with_a_kernel_function_is_audited(tmp_path):
    X, z = np.random.default_rng(0).normal(size=(100, 2)), np.arange(100) % 2
    model = KernelAA(2, kernel=rbf_kernel, n_init=1, random_state=0).fit(X)
    found = audit(model, X, sensitive_features=z)
    assert found.explained_variance == pytest.approx(model.explained_variance_ratio_)

    model.save(tmp_path / "model.zarr")
    again = load(tmp_path / "model.zarr")
    with pytest.raises(InputError, match="Give it again"):
        audit(again, X, sensitive_features=z)
    again.set_params(kernel=rbf_kernel)
    assert audit(again, X, sensitive_features=z).verdict == found.verdict
