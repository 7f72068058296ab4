"""Each plot shows the model's own numbers, keeps users' text as text, and stays in its figure."""

from copy import copy
from dataclasses import replace
from functools import cache

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

from fairaa_dask import AA, FairAA, KernelAA, describe, load, plot, sweep
from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import result_of
from fairaa_dask.plot.diagnostics import has_scores
from fairaa_dask.plot.scatter import draw_simplex
from fairaa_dask.plot.style import Canvas
from fairaa_dask.plot.view import View
from fairaa_dask.records.audit import AttributeAudit, Verdict
from fairaa_dask.records.intervals import Intervals
from tests.internals import change_result
from tests.plot.drawn import TRIANGLE, assert_nothing_is_cut_off, dots, note, row_names, texts

pytestmark = pytest.mark.usefixtures("few_trees")
NAMES = ["Größe à l'épaule", r"$\frac{$ and $x$", "a long name, " * 8 + "1", "_under\n<b>\x00"]
LABELS = ["$5 to $10", "Côte d'Ivoire", "_" + "very long " * 9, *"abcdefghi"]
OF_A_MODEL = [plot.simplex, plot.projection, plot.profiles, plot.distributions, plot.convergence]


@cache
def table(groups=2):
    rng = np.random.default_rng(0)
    codes = np.arange(360) % groups
    S = rng.gamma(rng.uniform(0.2, 2, (groups, 3))[codes])
    X = S / S.sum(axis=1, keepdims=True) @ rng.normal(size=(3, 4)) + rng.normal(0, 0.03, (360, 4))
    return pd.DataFrame(X, columns=NAMES), pd.Series(np.array(LABELS)[codes], name="$kind$")


@cache
def fitted(K=3, groups=2):
    X, z = table(groups)
    X, z = X[: 150 if K > 3 else None], z[: 150 if K > 3 else None]
    model = FairAA(K, fairness=5, n_init=1, tol=0.5 if K > 3 else 1e-2, random_state=0)
    return model.fit(X, sensitive_features=z)


@cache
def swept():
    X, z = table()
    options = {"fairness": [0, 9], "stability": 0, "n_init": 1, "random_state": 0}
    return sweep(X, range(2, 5), sensitive_features=z, significance=False, **options)


@pytest.mark.parametrize(
    ("K", "groups"), [(1, 2), (2, 3), pytest.param(20, 12, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("draw", OF_A_MODEL)
def test_nothing_is_cut_off(draw, K, groups):
    assert_nothing_is_cut_off(draw(fitted(K, groups)))


@pytest.mark.parametrize("draw", OF_A_MODEL)
def test_a_given_axes_is_drawn_on_and_returned(draw):
    ax = Figure().add_subplot()
    assert draw(fitted(), ax=ax) is ax
    assert ax.has_data()
    assert plt.get_fignums() == []


def test_users_text_stays_text():
    assert {NAMES[0], NAMES[1], repr(NAMES[3])} <= set(texts(plot.profiles(fitted())))
    assert {"$kind$", "$5 to $10 (50% of rows)"} <= set(texts(plot.simplex(fitted())))
    assert {"$kind$", "$5 to $10"} <= set(texts(plot.distributions(fitted())))
    assert any(text.startswith("_very long") for text in texts(plot.projection(fitted(2, 3))))


def test_it_stays_text_on_an_axes_that_was_made_for_mathematics():
    narrow = AA(2, random_state=0).fit(table()[0].iloc[:, :2])
    assert NAMES[1] in texts(plot.projection(narrow, ax=Figure().add_subplot()))
    assert "$kind$" in texts(plot.distributions(fitted(), ax=Figure().add_subplot()))


def test_the_simplex_puts_each_row_at_its_mixture_in_its_groups_colour():
    X, z = table()
    model = AA(3, random_state=0).fit(X, sensitive_features=z)
    ax = plot.simplex(model)
    for handle, label in zip(ax.get_legend().legend_handles, LABELS, strict=False):
        expected = model.coefficients_[z == label] @ TRIANGLE
        drawn = dots(ax)[handle.get_color()]
        np.testing.assert_allclose(np.sort(drawn, axis=0), np.sort(expected, axis=0), atol=1e-9)


def test_plain_stands_beside_fair_and_a_polygon_is_called_a_projection():
    triangle, polygon = (" ".join(texts(plot.simplex(m))) for m in (fitted(), fitted(12, 12)))
    assert "Plain (estimated)" in triangle
    assert "projection" in polygon
    assert "projection" not in triangle


def test_twelve_groups_differ_and_keep_their_colours(tmp_path):
    fitted(12, 12).save(tmp_path / "result.zarr")
    axes = plot.simplex(fitted(12, 12)), plot.projection(load(tmp_path / "result.zarr"))
    before, after = (
        [(h.get_color(), h.get_marker()) for h in ax.get_legend().legend_handles] for ax in axes
    )
    assert before == after
    assert len(set(before)) == 12


def test_two_features_are_shown_as_they_are_with_the_hull():
    X = table()[0].iloc[:, :2]
    model = AA(3, random_state=0).fit(X)
    ax = plot.projection(model)
    np.testing.assert_allclose(*dots(ax).values(), X)
    assert set(map(tuple, ax.patches[0].get_xy())) == set(map(tuple, model.archetypes_))
    assert not plot.projection(KernelAA(3, random_state=0).fit(X)).patches


def test_profile_bars_run_from_the_mean_to_the_values_that_they_state():
    X, chosen = table()[0], [2, 0]
    ax = plot.profiles(fitted(), features=[NAMES[j] for j in chosen])
    offsets = (fitted().archetypes_ - X.mean().to_numpy())[:, chosen]
    reach = np.maximum(np.abs(offsets).max(axis=0), 2 * X.std(ddof=0).iloc[chosen].to_numpy())
    np.testing.assert_allclose([bars.datavalues for bars in ax.containers], 0.49 * offsets / reach)
    stated = [float(x.get_text()) for x in ax.texts if "." in x.get_text()]
    expected = np.vstack([X.mean(), fitted().archetypes_])[:, chosen]
    np.testing.assert_allclose(stated, expected.ravel(), atol=0.051)


def test_a_category_is_shown_for_its_share_and_never_for_a_trace():
    X = pd.DataFrame({"age": np.r_[np.arange(100) + 200, np.arange(100)] / 4, "job": "clerk"})
    X.loc[:99, "job"], X.loc[99, "job"] = "boss", "soldier"
    model = AA(2, categorical=["job"], n_init=1, random_state=0).fit(X)
    change_result(model, archetypes=np.array([[70, 0.997, 0, 0.003], [5, 0, 1, 0]]))
    for features in (16, ["age", "job"]):
        ax = plot.profiles(model, features=features)
        assert row_names(ax) == ["age", "job boss", "job clerk"]
    assert {"70", "99.7%", "50%", "100%"} <= set(texts(ax))
    assert row_names(plot.profiles(model, features=["job=soldier"])) == ["job soldier"]


def test_intervals_are_drawn_on_the_scale_of_their_bars():
    model, A = copy(fitted()), fitted().archetypes_
    offsets = A - table()[0].mean().to_numpy()
    intervals = Intervals(A - 0.1, A + 0.3, 0.9, 50, 360, 360, whole=True)
    change_result(model, intervals=intervals)
    ax = plot.profiles(model)
    for bars, lines, own in zip(ax.containers, ax.collections, offsets, strict=True):
        ends = np.array(lines.get_segments())[:, :, 0] - bars[0].get_x()
        scale = bars.datavalues / own
        np.testing.assert_allclose(ends, (own[:, None] + [-0.1, 0.3]) * scale[:, None])
    assert intervals.sentence() in note(ax)
    assert_nothing_is_cut_off(ax)


@pytest.mark.parametrize(
    "draw",
    [
        *OF_A_MODEL[:4],
        plot.composition,
        lambda model: plot.series(model, "sample"),
        lambda model: plot.associations(describe(model, table()[0])),
    ],
)
def test_the_archetypes_names_reach_the_plot_as_plain_text(draw):
    model = copy(fitted())
    model.set_archetype_names(["$a$ or $b$", "_under", "a name that is as long as any " * 2])
    ax = draw(model)
    assert {"$a$ or $b$", "_under"} <= set(texts(ax))
    assert ("a name that is as long as any " * 2).strip() in " ".join(texts(ax))
    assert_nothing_is_cut_off(ax)


def test_a_much_larger_group_lies_beneath_the_other():
    X = table()[0]
    model = AA(3, n_init=1, random_state=0).fit(X, sensitive_features=np.arange(360) >= 30)
    painted = sorted(plot.simplex(model).collections, key=lambda each: each.zorder)
    sizes = [len(each.get_offsets()) for each in painted]
    assert (sum(sizes[:4]), sum(sizes[4:])) == (330, 30)


@pytest.mark.parametrize("keep", [False, True])
def test_real_dots_of_a_loaded_model_are_its_rows(keep, tmp_path):
    X, z = table()
    model = AA(3, n_init=1, random_state=0).fit(X, sensitive_features=z)
    model.save(tmp_path / "result.zarr", keep_sensitive=keep)
    view = View.of(load(tmp_path / "result.zarr"), shareable=True, real_dots=True)
    ax = draw_simplex(view, Canvas())
    groups = [z == label for label in LABELS[:2]] if keep else [z.notna()]
    for drawn, own in zip(dots(ax).values(), groups, strict=True):
        expected = model.coefficients_[own] @ TRIANGLE
        np.testing.assert_allclose(np.sort(drawn, axis=0), np.sort(expected, axis=0), atol=1e-9)
    assert ("groups were not stored" in note(ax)) != keep


def test_associations_list_the_highest_and_lowest_correlations():
    S = fitted().coefficients_
    Y = pd.DataFrame(S @ np.random.default_rng(0).normal(size=(3, 12)), columns=[*"abcdefghijkl"])
    described = describe(fitted(), Y)
    for k, ax in enumerate(plot.associations(described, top=2, bottom=1)):
        expected = Y.corrwith(pd.Series(S[:, k])).sort_values(ascending=False).iloc[[0, 1, -1]]
        assert row_names(ax) == list(expected.index)
        np.testing.assert_allclose(ax.containers[0].datavalues, expected)
        stated = [float(text.get_text().split()[0]) for text in ax.texts]
        np.testing.assert_allclose(stated, S[:, k] @ Y[expected.index] / S[:, k].sum(), atol=0.051)
    [alone] = plot.associations(described.sel(archetype=2), top=2, bottom=1)
    assert (alone.get_title(), row_names(alone)) == ("Archetype 2", row_names(ax))


def test_the_held_out_plot_shows_the_sweeps_figures_and_its_suggestion():
    errors, usage = plot.held_out(swept())
    plain = swept().isel(fairness=0)
    np.testing.assert_allclose(errors.lines[0].get_ydata(), plain["held_out_error"])
    np.testing.assert_allclose(usage.lines[0].get_ydata(), plain["smallest_usage"])
    ends = np.array(errors.collections[0].get_segments())[:, :, 1]
    np.testing.assert_allclose(np.ptp(ends, axis=1), 2 * plain["held_out_se"])
    assert f"suggested: K = {swept().suggested_k}" in texts(errors)
    assert_nothing_is_cut_off(errors)


def test_an_audit_without_scores_draws_no_empty_chart():
    unscored = AttributeAudit("age", Verdict.TOO_FEW_ROWS, "R²", 3)
    found = replace(swept().model(3, 0).audit_, attributes=(unscored,))
    assert not has_scores(found)
    assert texts(plot.audit(found)) == ["Too few rows to judge age."]


def test_the_curves_of_a_sweep_are_its_figures():
    explained = swept()["explained_variance_ratio"]
    np.testing.assert_allclose(plot.elbow(swept()).lines[0].get_ydata(), 1 - explained[:, 0])
    at = swept().sel(k=3)
    curve = plot.tradeoff(at).lines[1]
    np.testing.assert_allclose(curve.get_ydata(), explained.sel(k=3))
    np.testing.assert_allclose(curve.get_xdata(), np.maximum(at.linear_score, at.trees_score)[:, 0])
    unaudited = plot.tradeoff(at[["explained_variance_ratio", "group_gap"]]).lines[1]
    np.testing.assert_allclose(unaudited.get_xdata(), at["group_gap"])


def test_the_audit_shows_each_score_and_chance():
    model = swept().model(3, 0)
    found = model.audit_.attributes[0]
    drawn = [list(line.get_xdata()) for line in plot.audit(model).lines]
    assert [0.5, 0.5] in drawn
    for score in (found.on_S.linear, found.on_S.trees, found.on_X.linear, found.on_X.trees):
        assert [score.value] in drawn
        assert [score.low, score.high] in drawn


def test_maps_show_each_archetype_less_the_mean_with_north_up():
    values = np.random.default_rng(0).normal(size=(40, 2, 6, 4))
    values[:, :, 0, 0] = np.nan
    coords = {"level": [850, 500], "lon": np.arange(6) * 60, "lat": [30, 10, -10, -30]}
    field = xr.DataArray(values, coords, ("time", *coords), name="$t$")
    model = AA(2, random_state=0).fit(field, sample_dims="time")
    expected = (model.archetypes_.reshape(2, 2, 6, 4) - values.mean(axis=0))[:, 1]
    for given in (None, Figure().add_subplot(), Figure().subplots(1, 2)):
        for ax, own in zip(plot.maps(model, at={"level": 500}, ax=given), expected, strict=True):
            np.testing.assert_allclose(ax.collections[0].get_array().filled(np.nan), own.T)
            assert ax.get_ylim() == (-40, 40)
        assert "$t$ at level = 500, less the mean. The percentage" in " ".join(texts(ax))
    with pytest.raises(InputError, match="Cannot select"):
        plot.maps(model, at={"level": 1})


def test_maps_are_headed_by_their_dates_and_another_field_is_mapped_too():
    coords = {"time": pd.date_range("2001", periods=30), "lat": [0, 10, 20], "lon": [0, 10, 20, 30]}
    field = xr.DataArray(np.random.default_rng(0).normal(size=(30, 3, 4)), coords)
    model = AA(4, n_init=1, tol=1e-2, random_state=0).fit(field, sample_dims="time")
    axes = plot.maps(model)
    assert_nothing_is_cut_off(axes)
    for ax, weights in zip(axes, result_of(model).C.toarray(), strict=True):
        assert f"{coords['time'][weights.argmax()]:%Y-%m-%d}" in ax.texts[0].get_text()
    assert axes[0].get_tightbbox().y0 > axes[2].get_tightbbox().y1
    described = describe(model, xr.Dataset({"a": field, "b": field**2}))
    expected = xr.corr(model.transform(field), field**2, "time")
    for ax, own in zip(plot.associations(described, field="b"), expected, strict=True):
        np.testing.assert_allclose(ax.collections[0].get_array(), own, atol=1e-6)


def test_a_result_without_a_summary_shows_what_it_can(tmp_path):
    fitted().save(tmp_path / "result.zarr")
    model = load(tmp_path / "result.zarr")
    change_result(model, summary=None)
    np.testing.assert_allclose(
        *dots(plot.simplex(model)).values(), fitted().coefficients_ @ TRIANGLE, atol=1e-9
    )
    with pytest.raises(InputError, match="no summary"):
        plot.projection(model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.simplex(AA(2)), "not fitted"),
        (lambda: plot.simplex("result.zarr"), r"load\(path\)"),
        (lambda: plot.simplex(fitted(), attribute="age"), r"'age'.*'\$kind\$'"),
        (lambda: plot.profiles(fitted(), features=["age"]), "no feature named 'age'"),
        (lambda: plot.profiles(fitted(), features=0), "at least 1"),
        (lambda: plot.associations(swept()), "the output of describe"),
        (lambda: plot.associations(describe(fitted(), table()[0]), top=0), "not both 0"),
        (lambda: plot.associations(describe(fitted(), table()[0]), field="a"), "for maps"),
        (lambda: plot.held_out(swept().drop_vars("held_out_error")), "no held-out error"),
        (lambda: plot.elbow(fitted()), "needs a sweep"),
        (lambda: plot.tradeoff(swept(), attribute="age"), "no attribute 'age'"),
        (lambda: plot.audit(fitted()), "no audit"),
        (lambda: plot.maps(fitted()), "not fitted to a grid"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_figure(call, message):
    with pytest.raises(InputError, match=message):
        call()
    assert plt.get_fignums() == []


def test_a_plot_keeps_what_a_notebooks_backend_sets_with_its_first_figure(monkeypatch):
    def first_figure(**options):
        mpl.interactive(True)
        return Figure(**options)

    monkeypatch.setattr(plt, "figure", first_figure)
    model = AA(2, random_state=0).fit(np.random.default_rng(0).random((30, 2)))
    with mpl.rc_context({"interactive": False, "font.size": 20}):
        plot.convergence(model)
        assert mpl.is_interactive()
        assert mpl.rcParams["font.size"] == 20
