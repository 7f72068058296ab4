"""The checkpoints of every release open in this one."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

from tests.fit.checkpoints import golden

MANIFESTS = {
    path.parent: json.loads(path.read_text()) for path in golden.RELEASES.glob("*/manifest.json")
}


@pytest.mark.filterwarnings("error:The checkpoint at")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("release", "name"),
    [(release, name) for release in sorted(MANIFESTS) for name in MANIFESTS[release]["cases"]],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_stored_checkpoint_resumes(release, name, caplog):
    case = MANIFESTS[release]["cases"][name]
    with caplog.at_level("INFO", "fairaa_dask"):
        model = golden.fit(release, case, shutil.copytree(release / name, "saved"))
    # A saved read is only a cache, which another release may ask for in other words.
    assert "Resuming from" in caplog.text or name == "second-read"
    objective, hides = golden.solvers_objective(model), "cost" in case
    assert (model.hiding_ is not None) == hides
    if hides:  # the mixer's digits differ between processors
        assert model.leak_ < 0.12
        assert model.hiding_.cost < case["cost"] + 0.1
    if case["stop"]:  # a later solver may go on by another way
        assert objective <= case["objective"] * 1.01
        return
    assert objective == pytest.approx(case["objective"], rel=1e-9)
    if hides:
        np.testing.assert_allclose(model.archetypes_, case["archetypes"], atol=1e-9)
    else:
        np.testing.assert_allclose(model.coefficients_[:3], case["first_rows"], atol=1e-6)


def test_the_stored_fields_change_only_with_the_format_version():
    """If this fails, read the checkpoint format's docstring, and run `golden` again."""
    now = golden.stored_format()
    formats = [manifest["format"] for manifest in MANIFESTS.values()]
    same_version = [each for each in formats if each["version"] == now["version"]]
    assert same_version
    for each in same_version:
        assert each == now


@pytest.mark.parametrize("name", golden.STORED)
def test_every_attribute_of_a_stored_class_is_stored(name):
    stored = golden.STORED[name]
    assert set(stored.fields.values()) == {field.name for field in dataclasses.fields(stored.cls)}
