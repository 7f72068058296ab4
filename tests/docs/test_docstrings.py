"""The package's docstrings are complete, and their examples give what they show."""

import doctest
import inspect
import re
from importlib import import_module

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from fairaa_dask import AA, FairAA, FairKernelAA, KernelAA
from tests.docs.examples import ROOT

MODULES = [
    import_module(".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"))
    for path in sorted((ROOT / "fairaa_dask").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
DOCTESTS = [
    test for each in MODULES for test in doctest.DocTestFinder().find(each) if test.examples
]


@pytest.mark.parametrize("test", DOCTESTS, ids=lambda test: test.name)
def test_the_example_gives_what_it_shows(test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    report = []
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    outcome = doctest.DocTestRunner(verbose=False, optionflags=flags).run(test, out=report.append)
    plt.close("all")
    assert not outcome.failed, "".join(report)


@pytest.mark.parametrize("estimator", [AA, FairAA, KernelAA, FairKernelAA])
def test_an_estimator_describes_every_parameter_and_attribute(estimator):
    X = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["a", "b"])
    model = estimator(2, n_init=1, random_state=0).fit(X, sensitive_features=[0, 1] * 20)
    parameters, attributes = (
        re.findall(r"^(\w+) : ", part, re.M)
        for part in inspect.getdoc(estimator).split("\nAttributes\n")
    )
    assert sorted(parameters) == sorted(inspect.signature(estimator).parameters)
    assert set(attributes) == {name for name in dir(model) if re.fullmatch(r"[a-z]\w*_", name)}
    assert any(test.name.endswith(f".{estimator.__name__}") for test in DOCTESTS)
