"""What is shown of a default fit leads with its measured leak, and never holds its secret."""

import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from fairaa_dask import FairAA, load
from fairaa_dask.cli import main
from fairaa_dask.cli.summary import facts
from fairaa_dask.estimators.base import result_of
from fairaa_dask.evaluation.ruling import rulings
from fairaa_dask.fit.result import Invocation
from fairaa_dask.report import page, reproduction
from fairaa_dask.storage.codec import as_json
from tests.internals import change_result
from tests.report.reading import words

pytestmark = pytest.mark.usefixtures("few_trees")
FIT = "fit people.csv -k 3 --sensitive sex --seed 0 --n-init 1 -q --overwrite --out r.zarr"


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=300)
    X = rng.binomial(4, 0.42 + 0.16 * z[:, None], (len(z), 3))
    return pd.DataFrame(X, columns=list("abc")).assign(sex=z)


@pytest.fixture
def run(people, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    people.to_csv("people.csv", index=False)

    def output(line):
        monkeypatch.setattr(sys, "argv", ["fairaa", *shlex.split(line)])
        done = CliRunner().invoke(main, sys.argv[1:], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return " ".join(done.stdout.split())

    return output


def test_a_default_fit_is_shown_with_its_leak_first_and_without_its_secret(run):
    texts = [run(FIT), run("audit r.zarr people.csv -q")]
    model = load("r.zarr")
    for text in (*texts, words(model._repr_html_())):
        before, sentence, after = text.partition(model.hiding_.sentence())
        assert sentence
        assert f"Is “sex” hidden? {rulings(result_of(model))[0].hidden.answer}" in text
        assert "%" not in before
        assert after.startswith(" This is measured")
        for false in ("strict constraint", "do not differ", "had to make", "Before you share"):
            assert false not in text

    texts += [as_json(facts(result_of(model))), run("audit r.zarr people.csv -q --json")]
    texts += [run("transform r.zarr people.csv -q --out s.zarr")]
    texts += [run("export r.zarr --out s.csv"), Path("s.csv").read_text()]
    texts += [page(model), model._repr_html_(), repr(model), repr(model.hiding_)]
    draws = result_of(model).model.mixer.draws
    assert min(draws.secret, draws.batch) > 2**40
    for data in (model.to_xarray(), xr.open_zarr("s.zarr")):
        assert not any(name.startswith("mixer") for name in data.variables)
        texts.append(json.dumps(data.compute().to_dict(), default=str))
    texts += [path.read_text() for path in Path("s.zarr").rglob("zarr.json")]
    for number in (draws.secret, draws.batch):
        assert str(number) in Path("r.zarr/zarr.json").read_text()
        assert not any(form in text for text in texts for form in (str(number), f"{number:x}"))


def test_an_order_that_tells_the_group_is_stated(run, people):
    ordered = people.sort_values("sex", kind="stable", ignore_index=True)
    ordered.to_csv("people.csv", index=False)
    printed = run(f"{FIT} --equalize means --no-audit")
    fresh = FairAA(3, equalize="means", n_init=1).fit(ordered, sensitive_features="sex")
    for text in (printed, words(page(load("r.zarr"))), words(page(fresh))):
        assert "The order of the stored rows tells 'sex'" in text


def test_outliers_of_one_group_and_real_rows_are_stated(run, people, monkeypatch):
    monkeypatch.setattr("fairaa_dask.solvers.swaps._PATIENCE", 2)
    people.loc[people.index[people["sex"] == 1][:12], "a"] = np.arange(20, 32)
    people.to_csv("people.csv", index=False)
    printed = run(f"{FIT} --equalize means --no-audit --trim 0.04 --archetypoids")
    for text in (printed, words(page(load("r.zarr")))):
        assert "the stored mark of an outlier tells" in text
        assert "from which that row's group may be read" in text


def test_a_command_from_before_the_default_changed_gives_the_same_model(run):
    run(f"{FIT} --equalize means --no-audit")
    model = load("r.zarr")
    S = np.asarray(model.coefficients_)
    change_result(model, invocation=Invocation(f"fairaa {FIT} --no-audit"))
    model.save("old.zarr")
    run("report old.zarr")
    run(re.search("<pre><code>fairaa (.*?)</code>", Path("report.html").read_text("utf-8"))[1])
    assert_array_equal(load("r.zarr").coefficients_, S)


@pytest.mark.parametrize("equalize", ["auto", "means"])
@pytest.mark.slow
def test_the_code_carries_equalize_bands_and_id(people, equalize, tmp_path):
    rng = np.random.default_rng(1)
    X = people.drop(columns="sex").assign(age=rng.uniform(20, 80, 300), who=rng.permutation(300))
    model = FairAA(3, equalize=equalize, bands={"age": [40, 60]}, id="who", n_init=1)
    model.fit(X, sensitive_features="age").save(tmp_path / "r.zarr")
    exec(reproduction.of_model(result_of(load(tmp_path / "r.zarr"))).text, names := {"X": X})
    assert_array_equal(names["model"].coefficients_, model.coefficients_)
