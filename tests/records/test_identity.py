"""A model's identifier, with the date of its fit and the name of its data."""

import datetime
import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from fairaa_dask import AA, FairAA, load
from fairaa_dask.estimators.base import result_of
from fairaa_dask.mixers import MIXERS
from fairaa_dask.records.identity import Identity
from fairaa_dask.records.model import add_model
from fairaa_dask.storage.codec import Record

X = np.random.default_rng(0).dirichlet([0.5] * 3, 300)


def test_the_identifier_belongs_to_the_model(tmp_path):
    model = AA(3, random_state=0).fit(X)
    model.set_archetype_names(["a", "b", "c"]).save(tmp_path / "model")
    same = [
        load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
        AA(3, random_state=0).fit(X),
    ]
    assert re.fullmatch("[0-9a-f]{12}", model.model_id_)
    assert {each.model_id_ for each in same} == {model.model_id_}
    assert AA(3, random_state=0).fit(X[1:]).model_id_ != model.model_id_


def test_the_secret_of_the_random_numbers_is_no_part_of_it():
    fitted = FairAA(2, max_leak=0.2, random_state=0).fit(X, sensitive_features=X[:, 0] > 0.3)
    model = result_of(fitted).model
    other = model.mixer.drawing(replace(model.mixer.draws, secret=1))
    add_model(record := Record(), replace(model, mixer=other), MIXERS)
    assert record.digest() == fitted.model_id_


def test_new_rows_mixtures_name_the_model_its_date_and_its_data(fairaa, tmp_path):
    (tmp_path / "private").mkdir()
    pd.DataFrame(X, columns=list("abc")).to_csv(tmp_path / "private/may.csv", index=False)
    today = datetime.date.today()
    fairaa("fit private/may.csv -k 2 --out model")
    fairaa("transform model private/may.csv --out scores")
    identity = result_of(load("model")).identity
    assert today <= datetime.date.fromisoformat(identity.date) <= datetime.date.today()
    assert identity.line() == f"Model {identity.model_id}, fitted on {identity.date} to may.csv"
    assert identity.model_id in str(xr.open_zarr("scores").attrs)
    assert Identity("0a").line() == "Model 0a"
