"""What `hiding_` says is true of the fit, in odd cases too."""

import numpy as np
import pandas as pd
import pytest

from fairaa_dask.errors import DataWarning
from tests.mixers.populations import alike, fit, panel, shifted, spreads, table
from tests.oracles import assert_on_simplex

pytestmark = pytest.mark.usefixtures("few_trees")


def test_the_first_sentence_has_the_figure_its_interval_chance_and_the_cost():
    model = fit(table(*shifted(600)), "sex")
    hiding, text = model.hiding_, model.hiding_.sentence()
    score = hiding.worst.score
    assert score.low < score.value < score.high
    assert model.leak_ == pytest.approx(score.value - 0.5)
    assert f"{score.value:.1%} ({score.low:.1%} to {score.high:.1%}; chance is 50.0%)" in text
    # The best possible classifier of two normal groups 1.64 deviations apart scores 79.4%.
    assert hiding.on_X.score.value == pytest.approx(0.794, abs=0.05)
    assert f"against {hiding.on_X.score.value:.1%} from X" in text
    assert f"{100 * abs(hiding.cost):.1f} points" in text
    assert "measured" in str(hiding)
    assert (hiding.pooled, hiding.by_rows, hiding.small_groups) == (None, None, ())


@pytest.mark.filterwarnings("error")
def test_ten_rows_are_fitted_and_said_to_be_unchecked():
    X, z = spreads(10)
    model = fit(X, z)
    assert_on_simplex(model.coefficients_)
    assert np.isnan(model.leak_)
    assert "unchecked" in model.hiding_.sentence()
    assert "measured" not in str(model.hiding_)


def test_equal_rows_get_one_mixture():
    X, z = np.ones((300, 3)), np.arange(300) % 2
    with pytest.warns(DataWarning, match="Every row of X is the same"):
        model = fit(X, z)
    S = model.transform(X, sensitive_features=z)
    np.testing.assert_array_equal(S, model.coefficients_[[0] * 300])
    assert model.rss_ == 0


def test_equal_means_claim_no_measurement():
    for params in ({"equalize": "means"}, {"fairness": 1.0}, {"lam": 1.0}, {"blind": True}):
        model = fit(*spreads(100), **params)
        assert (model.leak_, model.hiding_) == (None, None)


def test_visits_in_unequal_numbers_are_not_called_weights():
    rows = panel(300, 6)
    rows = rows[rows.index // 300 < np.where(rows["pid"] % 2, 6, 2)].assign(sex=rows["pid"] % 4 < 2)
    hiding = fit(rows, "sex", id="pid").hiding_
    assert (hiding.people, hiding.pooled_rows) == (300, 4)
    assert "one ID together, 4 on average" in str(hiding)
    assert "weights" not in str(hiding)


def test_copies_count_once_and_are_not_called_an_ids_rows():
    X, z = alike(300)
    hiding = fit(np.tile(X, (5, 1)), np.tile(z, 5)).hiding_
    assert hiding.people == 300
    assert "ID" not in str(hiding)


@pytest.mark.slow
def test_weights_are_mentioned_beside_a_continuous_attribute():
    rng = np.random.default_rng(0)
    age, w = pd.Series(rng.uniform(20, 70, 300), name="age"), rng.uniform(1, 2, 300)
    assert "use the weights" in str(fit(alike(300)[0], age, weights=w, bands={"age": [45]}).hiding_)


def test_a_group_too_small_to_test_is_named_and_left_out_of_both_figures():
    z = pd.Series(np.repeat(["north", "south", "isles"], [400, 400, 30]), name="region")
    hiding = fit(alike(830)[0], z).hiding_
    assert hiding.worst.chance == hiding.on_X.chance == 0.5
    assert "region leaves out 1 group that is too small" in str(hiding)
    assert "region = isles, which counts as 30 rows, too few to check" in str(hiding)
