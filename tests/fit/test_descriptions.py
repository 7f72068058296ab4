"""Every figure in a description is true of `archetypes_` and of the data."""

import json
import pickle
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from sklearn.metrics.pairwise import rbf_kernel

from fairaa_dask import AA, FairAA, KernelAA, load, sweep
from fairaa_dask.cli import main
from fairaa_dask.errors import InputError
from fairaa_dask.estimators.base import result_of
from fairaa_dask.fit.descriptions import descriptions, legend, traits
from fairaa_dask.fit.descriptions.numbers import number_text, pair_texts, share_text

QUICK = {"random_state": 0, "n_init": 1}
TRAIT = re.compile(r"(.+?)(?: =)? (\S+) \((all|typical): (\S+)\)")


def texts(model):
    return [each.text for each in descriptions(result_of(model))]


def people(n=600):
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=n)
    job = np.array(["clerk", "manager", "farmer"])[kind]
    job[:2] = "soldier"
    return pd.DataFrame(
        {
            "age": rng.normal(np.array([25, 50, 45])[kind], 5),
            "income": np.exp(rng.normal(np.array([9, 11, 8])[kind], 0.6)),
            "dose": rng.normal(np.array([1, 2, 5])[kind], 0.5) * 1e-9,
            "year": 2020.0,
            "job": job,
            "region": rng.integers(1, 3, n),
        }
    )


def assert_reads_as(text, value):
    """The text is the value, rounded at the text's own last digit."""
    if text.endswith("%"):
        text, value = text[:-1], 100 * value
        if text in ("0", "100"):
            assert abs(float(text) - value) < 1e-3
        if text[0] in "<>":
            assert (0 < value < 0.1) if text[0] == "<" else (99.9 < value < 100)
            return
    digits, _, exponent = text.replace(",", "").partition("e")
    step = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    assert abs(float(text.replace(",", "")) - value) <= 0.5001 * step, (text, value)


def assert_true(model, table, weights=None):
    """Read each description as text, and check it against the table that was fitted."""
    weights = np.ones(len(table)) if weights is None else weights
    names, found = list(model.archetype_maps_.feature.values), texts(model)
    assert len(set(found)) == len(found)
    for k, text in enumerate(found):
        every = [trait.text for trait in traits(result_of(model), k)]
        assert len(every) == table.shape[1]
        for part in text.split("; ") + every:
            label, value, kind, overall = TRAIT.fullmatch(part).groups()
            name, _, category = label.replace("“", "").replace("”", "").partition(" ")
            present = table[name].notna().to_numpy()
            column = table[name][present]
            column = column.astype(str) == category if category else column
            if kind == "typical":
                mean = np.expm1(np.average(np.log1p(column), weights=weights[present]))
            else:
                mean = np.average(column, weights=weights[present])
            own = model.archetypes_[k, names.index(f"{name}={category}" if category else name)]
            assert_reads_as(value, own)
            assert_reads_as(overall, mean)
            assert not category or own > 0.2, "a trace was named"


CASES = {
    "standardized": (AA, {"standardize": True}),
    "scaled and logged": (AA, {"scale": "auto", "log": ["income"]}),
    "unscaled": (AA, {}),
    "kernel": (KernelAA, {"standardize": True, "n_landmarks": 40, "kernel": "linear"}),
}


@pytest.mark.parametrize("case", CASES)
def test_every_number_is_true_and_survives_a_store(case, tmp_path):
    table, (estimator, options) = people(), CASES[case]
    weights = np.random.default_rng(1).uniform(0.2, 3, len(table))
    model = estimator(4, categorical=["job", "region"], **options, **QUICK)
    model.fit(table, sample_weight=weights).save(tmp_path / "model.zarr")
    assert_true(model, table, weights)
    assert texts(load(tmp_path / "model.zarr")) == texts(model)
    assert "weighted mean" in legend(result_of(model))
    assert ("log scale" in legend(result_of(model))) == ("log" in options)


def test_the_overall_value_leaves_out_gaps_and_outliers():
    table = people().drop(columns=["job", "region"])
    table.loc[::7, "age"] = np.nan
    table.loc[1:3, "dose"] = 5e-8
    model = AA(3, standardize=True, missing="ignore", trim=0.02, **QUICK).fit(table)
    outliers = np.asarray(result_of(model).row_arrays().arrays["outlier"])
    assert outliers[1:4].all()
    assert_true(model, table[~outliers])
    assert "without the outliers" in legend(result_of(model))


@pytest.fixture(scope="module")
def personas():
    model = AA(3, categorical=["job", "region"], standardize=True, **QUICK).fit(people())
    return result_of(model)


def with_archetypes(result, **columns):
    """The result with archetypes at the overall mean, except in these columns."""
    A = np.tile(result.model.feature_map.centre, (3, 1))
    for name, values in columns.items():
        A[:, result.feature_names.index(name.replace("_", "="))] = values
    return replace(result, archetypes=A)


def test_a_category_is_named_for_its_share_and_not_for_a_trace(personas):
    shares = {"job_clerk": 0, "job_farmer": 0, "job_manager": 0.97, "job_soldier": 0.03}
    result = with_archetypes(personas, **shares)
    assert re.fullmatch(r"job manager 97% \(all: 3\d%\)", descriptions(result)[0].text)
    [trace] = traits(result, 0, ["job=soldier"])
    assert (trace.text, trace.score < 0.3) == ("job soldier 3% (all: 0.3%)", True)


def test_look_alikes_are_told_apart_and_equals_are_called_so(personas):
    alike = {"age": 70, "income": 2e5, "dose": 9e-9, "job_manager": 1}
    regions = {"region_1": [0.65, 0.35, 0.35], "region_2": [0.35, 0.65, 0.65]}
    result = with_archetypes(personas, **alike, **regions).named(["a", "b", "c"])
    first, second, third = (each.text for each in descriptions(result))
    assert "region “1” 65%" in first
    assert "region “2” 65%" in second
    assert third == f"{second}; the same as b"

    close = descriptions(with_archetypes(personas, age=[70.1, 70.3, 20]))
    assert [each.traits[0].value_text for each in close] == ["70.1", "70.3", "20"]
    closer = descriptions(with_archetypes(personas, age=[70.001, 70.002, 20]))
    assert closer[1].text.endswith("; much the same as Archetype 0")


def test_traits_are_found_by_name(personas):
    assert [x.variable for x in traits(personas, 0, ["JOB", "age"])] == ["job", "age"]
    assert traits(personas, 0, ["year"])[0].text == "year 2020 (all: 2020)"
    with pytest.raises(InputError, match=r"no feature named 'agee'.*'age'.*'job'"):
        traits(personas, 0, ["agee"])


def test_numbers_do_not_mislead():
    shares = [0, 1e-9, 3e-4, 0.003, 0.13, 0.997, 0.9999, 1]
    assert " ".join(map(share_text, shares)) == "0% 0% <0.1% 0.3% 13% 99.7% >99.9% 100%"
    assert pair_texts(38.7, 38.58, 0, shares=False) == ("38.7", "38.6")
    assert [number_text(x, 1) for x in (-1e-17, 0.04, 1997.0)] == ["0", "0.04", "1997.0"]
    rng = np.random.default_rng(0)
    for power in rng.integers(-20, 20, 300).tolist():
        value = rng.normal() * 10.0**power
        assert_reads_as(number_text(value, 1 - power), value)


def test_the_telling_features_are_found_among_very_many():
    X = np.random.default_rng(0).normal(size=(60, 5_000))
    X[:10, 1234] += 500
    model = AA(2, **QUICK).fit(X)
    assert texts(model)[model.archetypes_[:, 1234].argmax()].startswith("feature 1234 = ")


def sea(calendar="standard"):
    time = xr.date_range("1990-01-01", periods=40, freq="MS", calendar=calendar)
    values = np.random.default_rng(0).normal(size=(40, 3, 4))
    values[:, 0, 0], values[5, 1, 1] = np.nan, np.nan
    return xr.DataArray(values, {"time": time}, ("time", "lat", "lon"), "sst")


def assert_members(model, names):
    for text, weights in zip(texts(model), model.arch_coefficients_.toarray(), strict=True):
        named = re.findall(r"(?:led by |; )(.+?) \((\S+)\)", text)
        assert named
        for (name, share), row in zip(named, np.argsort(-weights), strict=False):
            assert name == names[row]
            assert_reads_as(share, weights[row])


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_grid_is_described_by_its_dates(calendar, tmp_path):
    field = sea(calendar)
    dates = field["time"].dt.strftime("%Y-%m").values
    options = {"missing": "drop", **QUICK}
    model = AA(3, **options).fit(field.chunk(time=10), sample_dims="time")
    model.save(tmp_path / "model.zarr")
    sweep(field, [3], sample_dims="time", stability=0, significance=False, **options).save(
        tmp_path / "sweep.zarr"
    )
    cell, loaded = load(tmp_path / "sweep.zarr").model(3), load(tmp_path / "model.zarr")
    for each in (model, loaded, cell, pickle.loads(pickle.dumps(model))):
        assert_members(each, dates)
    assert descriptions(replace(result_of(loaded), summary=None)) == descriptions(result_of(model))


def test_other_rows_are_named_by_their_coordinates_or_numbers():
    field = sea().fillna(0).assign_coords(lat=[-5.0, 0, 7.5], lon=[1, 2, 3, 4])
    places = [f"lat {lat:g}, lon {lon}" for lat in (-5, 0, 7.5) for lon in (1, 2, 3, 4)]
    assert_members(AA(2, **QUICK).fit(field, sample_dims=["lat", "lon"]), places)
    gram = rbf_kernel(np.random.default_rng(0).normal(size=(30, 2)))
    model = KernelAA(2, kernel="precomputed", **QUICK).fit(gram)
    assert_members(model, [f"row {i}" for i in range(30)])


def test_results_of_the_first_format_are_described_truly(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "golden" / "format-1.zip", tmp_path)
    table, cells = pd.read_csv(tmp_path / "table.csv")[["a", "b", "c"]], load(tmp_path / "sweep")
    for model in (load(tmp_path / "fair"), load(tmp_path / "blind-kernel"), cells.model(3, np.inf)):
        assert_true(model, table)
    assert_members(load(tmp_path / "grid"), [f"row {i}" for i in range(30)])


def test_the_terminal_and_its_json_give_the_same_descriptions(tmp_path):
    table = people()
    table.assign(sex=np.arange(len(table)) % 2).to_csv(tmp_path / "people.csv", index=False)
    options = "-k 3 --categorical job,region --sensitive sex --standardize --no-audit --seed 0 -q"
    out = ["--equalize", "means", "--overwrite", "--out", str(tmp_path / "result.zarr")]
    arguments = ["fit", str(tmp_path / "people.csv"), *options.split(), *out]
    printed = CliRunner().invoke(main, arguments).stdout
    facts = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    model = load(tmp_path / "result.zarr")
    assert isinstance(model, FairAA)
    assert_true(model, table)
    assert facts["descriptions"] == texts(model)
    assert all(text in printed for text in texts(model))
