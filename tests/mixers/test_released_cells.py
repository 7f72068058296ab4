"""What release 0.1.0 fitted with `max_leak` gives the mixtures that it gave.

That release wrote the archive: for each of `INDEXES` a result, and checkpoints that were stopped at
the second read, before their sample was saved, and at the fourth. It is never rewritten.
"""

import shutil
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest

from fairaa_dask import load
from fairaa_dask.estimators.base import result_of
from fairaa_dask.mixers import mixture_function
from tests.mixers.populations import FAST, fit

INDEXES = {
    "text": pd.Index([f"p{i}" for i in range(400)]),
    "floats": pd.Index(np.arange(400) * 7.0, name="pid"),
    "none": pd.RangeIndex(400),
}


@pytest.fixture(params=INDEXES)
def released(request, tmp_path):
    """The place of a result, its table and its mixtures."""
    shutil.unpack_archive(Path(__file__).with_name("max-leak-0.1.0.zip"), tmp_path)
    table = pd.read_csv(tmp_path / "table.csv").set_axis(INDEXES[request.param])
    S = np.asarray(load(tmp_path / request.param).coefficients_)
    assert len(np.unique(np.c_[table, S], axis=0)) > len(table.drop_duplicates())  # ties are split
    return tmp_path / request.param, table, S


def test_a_model_gives_its_mixtures_again_and_so_does_its_copy(released, tmp_path):
    place, table, S = released
    load(place).save(tmp_path / "copy")
    for model in (load(place), load(tmp_path / "copy")):
        np.testing.assert_array_equal(model.transform(table), S)
        if place.name != "none":
            np.testing.assert_array_equal(model.transform(table[9:4:-1]), S[9:4:-1])


@pytest.mark.parametrize("stop", [2, 4])
def test_a_checkpoint_ends_with_that_model(released, stop):
    """Today's solver takes its own last steps, so the archetypes agree to the fit's tolerance."""
    place, table, _ = released
    with dask.config.set({"fairaa.sample-rows": 100}):
        model = fit(table, "sex", max_leak=0.15, checkpoint=f"{place}-{stop}")
    old, result, S = load(place), result_of(model), np.asarray(model.coefficients_)
    assert model.rss_ == pytest.approx(old.rss_, rel=FAST["tol"])
    np.testing.assert_allclose(model.archetypes_, old.archetypes_, atol=0.02)
    assert result.model.mixer.draws == result_of(old).model.mixer.draws
    np.testing.assert_array_equal(model.transform(table), S)
    sample = result.training.prepared.sample.rows  # the audit and the plots mix the sample
    np.testing.assert_allclose(mixture_function(result.model)(sample), S[sample.ids], atol=1e-6)
