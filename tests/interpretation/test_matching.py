"""Which of the fit's rows `describe` takes each row of the data for."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from fairaa_dask import AA, describe, load
from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.estimators.base import result_of
from fairaa_dask.interpretation.fitted_rows import places_in

pytestmark = pytest.mark.filterwarnings("error::fairaa_dask.errors.DataWarning")


def fitted(data, **options):
    return AA(3, random_state=0, n_init=1, **options).fit(data)


def counts(described):
    return described.n_matched, described.n_only_in_data, described.n_only_in_fit


@pytest.mark.parametrize("stored", [False, True])
def test_another_order_a_subset_a_superset_and_dropped_rows(people, agrees, tmp_path, stored):
    Y = people**2
    people.iloc[[30, 50], 0] = np.nan
    model = fitted(people[:100], missing="drop")
    S = pd.DataFrame(model.coefficients_, people[:100].dropna().index)
    if stored:
        model.save(tmp_path / "model.zarr")
        model = load(tmp_path / "model.zarr")
    given = Y[10:].sample(frac=1, random_state=0)
    for data in (given, given.reset_index(), given.rename_axis(None), given.rename_axis("PERSON")):
        described = describe(model, data)
        agrees(described, S[10:], Y.loc[S.index[10:]])
        assert counts(described) == (88, 22, 10)
    assert "88 rows were matched by 'person'" in described.note

    for rows in (Y[:100], Y.loc[S.index]):  # as many as the fit was given, or kept
        agrees(describe(model, rows.to_numpy()), S, Y.loc[S.index])
    with pytest.raises(InputError, match="120 rows and the fit had 100, of which it kept 98"):
        describe(model, Y.to_numpy())


@pytest.mark.parametrize("stored", [False, True])
def test_the_places_of_a_fits_rows_in_an_index(people, tmp_path, stored):
    people.iloc[30, 0] = np.nan
    model = fitted(people, missing="drop")
    if stored:
        model.save(tmp_path / "model.zarr")
        model = load(tmp_path / "model.zarr")
    index = people.index[:9:-1]
    places = places_in(result_of(model), index)
    assert np.array_equal(np.delete(places, 30), index.get_indexer(people.dropna().index))
    with pytest.raises(InputError, match="pass a plain array"):
        places_in(result_of(model), index.str.upper())


def test_a_dask_frame_is_matched_by_its_id_column(people, agrees):
    dd = pytest.importorskip("dask.dataframe")
    model, Y = fitted(people), people**2
    agrees(describe(model, dd.from_pandas(Y[::-1].reset_index(), 3)), model.coefficients_, Y)


def test_doubtful_identities_are_refused(people, agrees):
    model = fitted(people)
    refused = {
        "several of the data's have 'p0'": pd.concat([people, people[:1]]),
        "No row of the data is one of the fit's": people.rename(str.upper),
        "identified by 'person', and the data's by 'visit'": people.rename_axis("visit"),
    }
    for message, data in refused.items():
        with pytest.raises(InputError, match=message):
            describe(model, data)
    renamed = people.rename(str.upper)
    agrees(describe(model, renamed, match="position"), model.coefficients_, people)


def test_labels_may_repeat_only_if_they_agree_row_for_row(people, agrees):
    people.index = np.arange(len(people)) // 2
    model = fitted(people)
    agrees(describe(model, people), model.coefficients_, people)
    with pytest.raises(InputError, match="several of the fit's"):
        describe(model, people[::-1])


def test_a_frame_that_was_filtered_or_sorted_keeps_its_rows_numbers(people, agrees, tmp_path):
    whole = people.reset_index(drop=True)
    part = whole.sample(80, random_state=0)
    model = fitted(whole)
    agrees(describe(model, part), model.coefficients_[part.index], part)
    agrees(describe(model, whole[::-1]), model.coefficients_, whole)
    (model := fitted(part)).save(tmp_path / "model.zarr")
    agrees(describe(load(tmp_path / "model.zarr"), whole), model.coefficients_, part)
    agrees(describe(model, part.reset_index(drop=True)), model.coefficients_, part)
    with pytest.raises(InputError, match="cannot be paired by position"):
        describe(fitted(part.rename_axis("id")), whole)  # an ID is no row number


def test_ids_are_not_taken_for_row_numbers(people, agrees):
    table = people.reset_index(drop=True).assign(id=np.arange(1, 121))
    by_id, by_number = fitted(table.set_index("id")), fitted(table[list("abcd")][5:])
    agrees(describe(by_id, table[5:]), by_id.coefficients_[5:], people[5:])
    agrees(describe(by_number, table), by_number.coefficients_, table[5:])
    for model, data in ((by_id, table[list("abcd")][5:]), (by_number, table.set_index("id"))):
        with pytest.raises(InputError, match="index of numbers without a name"):
            describe(model, data)


def test_an_index_that_can_be_read_in_two_ways_gets_a_warning(people, model, agrees):
    whole = people.reset_index(drop=True)
    with pytest.warns(DataWarning, match="paired by position"):
        agrees(describe(model, whole[::-1]), model.coefficients_, whole[::-1])
    backwards = fitted(whole[::-1])
    with pytest.warns(DataWarning, match="matched to that index"):
        agrees(describe(backwards, whole), backwards.coefficients_, whole[::-1])


DAYS = pd.date_range("2020-01-01", periods=120)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (np.arange(120) + 5, (np.arange(120) + 5).astype(str)),
        (np.arange(120) + 5, np.arange(120) + 5.0),
        (np.arange(120) / 7, (np.arange(120) / 7).astype(np.float32)),
        (DAYS, DAYS.as_unit("s")),
        (DAYS, DAYS.strftime("%Y-%m-%d")),
    ],
)
def test_identities_match_across_types(people, agrees, ours, theirs):
    model = fitted(people.set_axis(pd.Index(ours, name="key")))
    data = people.set_axis(pd.Index(theirs, name="key"))[:9:-1]
    agrees(describe(model, data), model.coefficients_[10:], people[10:])


def test_samples_on_a_grid_are_matched_by_all_their_coordinates(X, agrees):
    coords = {"lat": np.arange(10.0), "lon": np.arange(12.0)}
    field = xr.DataArray(X.reshape(10, 12, 4), coords, ("lat", "lon", "band"))
    model = AA(3, random_state=0, n_init=1).fit(field, sample_dims=["lat", "lon"])
    agrees(describe(model, field[::-1].transpose()), model.coefficients_, X)
    agrees(describe(model, field[::-1, :, 0]), model.coefficients_, X[:, 0])


def test_shuffled_rows_are_never_paired_by_position(people, model):
    dd = pytest.importorskip("dask.dataframe")
    shuffled = dd.from_pandas(people.reset_index(drop=True), 3).shuffle("a", ignore_index=True)
    with pytest.raises(InputError, match="shuffle"):
        describe(model, shuffled)
