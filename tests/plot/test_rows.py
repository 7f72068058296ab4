"""The plots that read all of S show what pandas computes from it, whatever the rows' labels."""

from functools import cache

import dask
import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from fairaa_dask import AA, FairAA, load, plot
from fairaa_dask.errors import DataWarning, InputError
from fairaa_dask.plot import coordinates
from fairaa_dask.plot.view import View
from tests.plot.drawn import TRIANGLE, assert_nothing_is_cut_off, dots, note, row_names, texts

pytestmark = pytest.mark.usefixtures("few_trees")
QUICK = {"n_init": 1, "tol": 1e-2, "random_state": 0}
DAYS = pd.date_range("2001", periods=90, name="day")


def values(*shape):
    return np.random.default_rng(0).dirichlet([0.4] * 3, shape)


@cache
def daily():
    """A fit of days in no order, of which a month is absent and one has a gap."""
    X = pd.DataFrame(values(90), DAYS, list("abc")).drop(DAYS[40:70]).sample(frac=1, random_state=0)
    X.iloc[7, 0] = np.nan
    model = AA(3, missing="drop", **QUICK).fit(X)
    return model, X, pd.DataFrame(model.coefficients_, X.dropna().index)


def saved(model, folder):
    model.save(folder / "result.zarr")
    return load(folder / "result.zarr")


def curves(ax):
    """The places along the axis, and the shares, of shape (places, K)."""
    lines = np.transpose([line.get_ydata() for line in ax.lines])
    drawn = ~np.isnan(lines[:, 0])
    return ax.lines[0].get_xdata()[drawn], lines[drawn] - ax.get_yticks()[::2]


def bars(ax):
    names = [name.rpartition(" (")[0] or name for name in row_names(ax)]
    return pd.DataFrame(np.transpose([each.datavalues for each in ax.containers]), names)


def cells(axes):
    return np.stack([ax.collections[0].get_array().filled(np.nan) for ax in axes], axis=-1)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(coordinates, "_BATCH_VALUES", 600)


def test_a_series_is_s_in_the_order_of_time_and_breaks_at_a_gap(tmp_path):
    model, _, S = daily()
    for each in (model, saved(model, tmp_path)):
        ax = plot.series(each)
        times, shares = curves(ax)
        np.testing.assert_array_equal(times, S.sort_index().index)
        np.testing.assert_allclose(shares, S.sort_index(), atol=1e-12)
        assert np.isnan(ax.lines[0].get_ydata()).sum() == 1
    assert_nothing_is_cut_off(ax)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("lazy", [False, True])
def test_a_long_series_is_averaged_in_equal_bins_and_says_so(lazy):
    X, along = values(5000), np.random.default_rng(1).exponential(50, 5000)
    along[:3] = np.nan
    with dask.config.set({"fairaa.span-bytes": 2**14}):
        model = AA(2, **QUICK).fit(da.from_array(X, (500, 3)) if lazy else X)
    ax = plot.series(model, along)
    places, shares = curves(ax)
    table = pd.DataFrame(np.column_stack([along, np.asarray(model.coefficients_)]))
    by_width = (table.groupby(along // 2.0**power).mean() for power in range(-8, 3))
    expected = next(each for each in by_width if len(each) <= 1000)
    np.testing.assert_allclose(np.column_stack([places, shares]), expected, atol=1e-12)
    assert f"4,997 rows are averaged in {len(expected)} bins" in note(ax)
    assert "left out: 3." in note(ax)


def test_a_series_takes_other_calendars_parts_of_times_and_dates_as_text(tmp_path):
    time = xr.date_range("1850", periods=48, freq="MS", calendar="360_day")
    field = xr.DataArray(values(48), {"time": time, "x": [1, 2, 3]})
    model = saved(AA(2, **QUICK).fit(field, sample_dims="time"), tmp_path)
    S = np.asarray(model.coefficients_)
    for along in (None, field["time"][::-1], time.values):
        years, shares = curves(plot.series(model, along))
        np.testing.assert_allclose(years, 1850 + np.arange(48) / 12)
        np.testing.assert_allclose(shares, S, atol=1e-12)
    shares = curves(plot.series(model, "time.year"))[1]
    np.testing.assert_allclose(shares, S.reshape(4, 12, 2).mean(axis=1), atol=1e-12)
    written = [f"{day:%Y-%m-%d}" for day in DAYS[:48]]
    np.testing.assert_array_equal(curves(plot.series(model, written))[0], DAYS[:48])
    assert list(bars(plot.composition(model, "time.season")).index[:4]) == [
        "DJF",
        "MAM",
        "JJA",
        "SON",
    ]


def test_labels_are_matched_by_identity_or_else_by_position(tmp_path):
    model, X, S = daily()
    labels = pd.Series(np.resize(["$x$", "b", None, "a"], 90), DAYS, name="$kind$")
    expected = S.groupby(labels.fillna("no label")).mean()
    expected.loc["all rows"] = S.mean()
    for each in (model, saved(model, tmp_path)):
        for by in (labels.to_xarray(), labels[X.index].to_numpy(), labels):
            ax = plot.composition(each, by)
            pd.testing.assert_frame_equal(bars(ax), expected, check_names=False)
    assert any(text.startswith("The mean mixture by $kind$") for text in texts(ax))
    assert_nothing_is_cut_off(ax)


def test_the_simplex_and_the_distributions_take_any_labels():
    model, _, S = daily()
    labels = pd.Series(np.resize(["b", "a", None], 90), DAYS, name="kind")
    ax = plot.simplex(model, attribute=labels)
    assert ax.get_legend().get_title().get_text() == "kind"
    groups = S.groupby(labels.fillna("no label"))
    for (name, own), key, mark, mean in zip(
        groups, ax.get_legend().texts, ax.get_legend().legend_handles, ax.lines, strict=True
    ):
        assert key.get_text() == f"{name} ({len(own) / len(S):.0%} of rows)"
        expected = own.to_numpy() @ TRIANGLE
        np.testing.assert_allclose(np.sort(dots(ax)[mark.get_color()], 0), np.sort(expected, 0))
        np.testing.assert_allclose(mean.get_xydata()[0], expected.mean(axis=0))
    assert row_names(plot.distributions(model, attribute=labels)) == ["a", "b", "no label"]


def test_times_are_labels_too_and_a_row_that_the_index_lacks_has_none():
    model, _, S = daily()
    found = bars(plot.composition(model, DAYS.to_series().dt.to_period("M").dt.start_time[31:]))
    assert list(found.index) == ["2001-02", "2001-03", "no label", "all rows"]
    np.testing.assert_allclose(found.loc["no label"], S[S.index.month == 1].mean())


def test_a_filtered_frame_takes_labels_from_the_whole_one_in_their_categories_order():
    table = pd.DataFrame(values(60), columns=list("abc"))
    size = pd.Series(pd.Categorical(np.resize(["low", "mid", "high"], 60), ["low", "mid", "high"]))
    some = table.sample(40, random_state=0)
    model = AA(2, **QUICK).fit(some)
    expected = pd.DataFrame(model.coefficients_, some.index).groupby(size).mean()
    found = bars(plot.composition(model, size))[:-1]
    assert list(found.index) == ["low", "mid", "high"]
    np.testing.assert_allclose(found, expected)


def test_the_smallest_of_many_groups_share_a_bar():
    model, X, S = daily()
    labels = pd.Series(np.r_[np.arange(58) // 2, 100, 101], X.index)
    found = bars(plot.composition(model, labels))
    assert len(found) == 31
    np.testing.assert_allclose(found.loc["2 other groups"], _pooled(S, labels))


def _pooled(S, labels):
    sizes = labels[S.index].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return S[labels[S.index].isin(sizes.index[29:])].mean()


def test_an_attribute_gives_the_stored_weighted_means_without_its_tiny_groups(tmp_path):
    X, w = values(84), np.arange(1.0, 85)
    z = pd.DataFrame({"age": X[:, 1] * 60, "kind": ["a"] * 40 + ["b"] * 40 + ["c"] * 4})
    model = FairAA(2, fairness=0.1, **QUICK).fit(X, sensitive_features=z, sample_weight=w)
    ax = plot.composition(loaded := saved(model, tmp_path), "kind")
    for name in "ab":
        own = z["kind"] == name
        expected = np.average(model.coefficients_[own], axis=0, weights=w[own])
        np.testing.assert_allclose(bars(ax).loc[name], expected, atol=1e-6)
    assert "too small to show: 1." in note(ax)
    assert row_names(plot.composition(loaded))[0].startswith("under ")
    with pytest.warns(DataWarning, match="give the plot `sample_weight`"):
        assert "rows count equally" in note(plot.composition(loaded, z["kind"]))
    assert View.of(loaded).attributes_with_means == ["age", "kind"]


def test_mixture_maps_leave_dropped_cells_blank_and_average_over_time(tmp_path):
    time = pd.date_range("2001", periods=2)
    coords = {
        "lon": np.arange(6) * 10.0,
        "time": time,
        "lat": [40, 30, 20, 10, 0],
        "band": [1, 2, 3],
    }
    field = xr.DataArray(values(6, 2, 5), coords)
    field[1, :, 0] = field[:, :, 2] = field[3, 0, 4] = np.nan
    model = AA(2, missing="drop", **QUICK).fit(field, sample_dims=("lon", "time", "lat"))
    expected = model.transform(field).mean("time").sortby("lat").transpose("lat", "lon", ...)
    for each in (model, saved(model, tmp_path)):
        np.testing.assert_allclose(cells(axes := plot.mixture_maps(each)), expected, atol=1e-9)
        assert View.of(each).has_mixture_maps
        assert View.of(each).has_series
    assert "averaged over time" in " ".join(texts(axes))
    assert_nothing_is_cut_off(axes)


@pytest.mark.usefixtures("small_batches")
def test_a_wide_image_is_averaged_and_has_its_first_row_on_top():
    model = AA(2, **QUICK).fit(values(3, 500), sample_dims=("dim_0", "dim_1"))
    axes = plot.mixture_maps(model)
    expected = np.asarray(model.coefficients_).reshape(3, 250, 2, 2).mean(axis=2)
    np.testing.assert_allclose(cells(axes), expected, atol=1e-12)
    assert axes[0].yaxis_inverted()


@cache
def unlabelled():
    return AA(2, **QUICK).fit(values(40))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.series(unlabelled()), "no time"),
        (lambda: plot.series(unlabelled(), np.arange(39)), "39 values, and the data had 40"),
        (lambda: plot.series(unlabelled(), ["a"] * 40), "numbers or dates.*not 'a'"),
        (lambda: plot.series(unlabelled(), np.full(40, np.nan)), "No row has a value"),
        (lambda: plot.series(unlabelled(), np.ones((40, 2))), "one value for each row"),
        (lambda: plot.series(daily()[0], "depth"), r"no coordinate 'depth'.*'day'"),
        (lambda: plot.series(daily()[0], "day.moon"), "no part 'moon'"),
        (lambda: plot.mixture_maps(daily()[0]), "grid points of a map"),
        (lambda: plot.projection(unlabelled(), attribute=[0, 1] * 20), "labels to plot.simplex"),
        (lambda: plot.composition(unlabelled()), "without an attribute"),
        (lambda: plot.composition(unlabelled(), values(40)[:, 0]), "no groups"),
        (lambda: plot.composition(daily()[0], pd.Series(0, DAYS.repeat(2))), "plain array"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_figure(call, message):
    with pytest.raises(InputError, match=message):
        call()
    assert plt.get_fignums() == []


def test_the_report_can_tell_that_none_applies_to_a_plain_table():
    view = View.of(unlabelled())
    assert not any([view.has_series, view.has_mixture_maps, view.attributes_with_means])
