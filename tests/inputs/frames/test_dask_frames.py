"""A row of a Dask frame keeps its attribute, weight and name, whatever was done to the frame."""

import gc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from fairaa_dask import AA, FairAA, audit, sweep
from fairaa_dask.errors import DataChangedError, DataWarning, InputError
from tests.processes import local_client

pytestmark = [
    pytest.mark.filterwarnings("ignore:X went through a shuffle"),
    pytest.mark.usefixtures("few_trees"),
]

FEATURES = ["a", "b", "male"]
TOWNS = pd.DataFrame({"town": range(20), "size": 1.0})


def merged(frame, **options):
    return frame.merge(dd.from_pandas(TOWNS, npartitions=3), on="town", **options)


STEPS = {
    "merge": lambda f: merged(f, broadcast=False),
    "filter": lambda f: f[f.a > 0.3],
    "broadcast": lambda f: merged(f, broadcast=True, shuffle_method="tasks"),
    "join": lambda f: f.join(dd.from_pandas(TOWNS.set_index("town"), npartitions=2), on="town"),
    "shuffle": lambda f: f.shuffle("town", ignore_index=True),
    "set_index": lambda f: f.set_index("town"),
    "sort_values": lambda f: f.sort_values("town"),
    "apply": lambda f: f.groupby(f.town % 7).apply(
        lambda rows: rows[rows.a > rows.a.min()], meta=f.head(0)
    ),
    "drop_duplicates": lambda f: dd.concat([f, f]).drop_duplicates("person", split_out=3),
    "sample": lambda f: f.sample(frac=0.7, random_state=0),
    "fillna": lambda f: f.fillna({"a": 0}),
    "assign": lambda f: f.assign(a=f.a * 2),
    "astype": lambda f: f.astype({"a": "float32"}),
    "repartition": lambda f: f.shuffle("town").repartition(npartitions=3),
    "concat": lambda f: dd.concat([f, f[f.a > 0.5]]),
    "empty partitions": lambda f: f[f.person > 250],
}
QUICK = {("merge", "names"), ("filter", "series")}
CASES = [
    pytest.param(step, form, marks=[pytest.mark.slow] * ((step, form) not in QUICK))
    for step in STEPS
    for form in ("names", "series")
]


@pytest.fixture(scope="module")
def rows():
    """A feature gives the group away, and the weights follow another."""
    rng = np.random.default_rng(0)
    a, b, male = rng.random(800), rng.random(800), rng.random(800) < 0.4
    columns = {"a": a, "b": b, "male": male * 1.0, "sex": np.where(male, "m", "f"), "w": 1 + 5 * b}
    return pd.DataFrame(columns | {"town": rng.integers(0, 20, 800), "person": range(800)})


@pytest.fixture(scope="module")
def files(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(rows, npartitions=16).to_parquet(folder)
    return folder


@pytest.fixture
def frame(rows):
    """Threads finish its partitions in no fixed order."""
    with dask.config.set(num_workers=4):
        yield dd.from_pandas(rows, npartitions=4)


@pytest.fixture
def cluster():
    with local_client():
        yield


def fair(equalize="means", **params):
    return FairAA(3, equalize=equalize, n_init=1, random_state=0, **params)


def arguments(frame, form):
    if form == "names":
        return frame[[*FEATURES, "sex", "w"]], {"sensitive_features": "sex", "sample_weight": "w"}
    return frame[FEATURES], {"sensitive_features": frame["sex"], "sample_weight": frame["w"]}


def true_gap(model, rows):
    S, male = model.transform(rows[FEATURES], sensitive_features=rows.sex), rows.male.to_numpy() > 0
    means = [np.average(S[group], 0, rows.w[group]) for group in (male, ~male)]
    return np.abs(means[0] - means[1]).max()


def check_fit(frame, form):
    (X, beside), rows = arguments(frame, form), frame.compute()
    model = fair().fit(X, **beside)
    assert true_gap(model, rows) < 1e-4
    expected = model.score(rows[FEATURES], sensitive_features=rows.sex, sample_weight=rows.w)
    assert model.explained_variance_ratio_ == pytest.approx(expected, abs=1e-5)
    assert model.score(X, **beside) == pytest.approx(expected)


@pytest.mark.parametrize(("step", "form"), CASES)
def test_the_gap_is_closed_for_the_true_groups(step, form, files):
    check_fit(STEPS[step](dd.read_parquet(files)), form)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["names", "series"])
@pytest.mark.parametrize("step", STEPS)
def test_the_gap_is_closed_on_a_cluster(step, form, files, cluster):
    check_fit(STEPS[step](dd.read_parquet(files)), form)


def test_saved_and_new_mixtures_keep_their_rows(frame, rows, tmp_path, in_passes):
    X = frame.shuffle("town")[[*FEATURES, "sex"]]
    model = fair("auto").fit(X, sensitive_features="sex")
    S = model.transform(rows[[*FEATURES, "sex"]])
    model.save(tmp_path / "r", keep_sensitive=True)
    saved = xr.open_zarr(tmp_path / "r").compute()
    assert_allclose(saved.coefficients, S[saved.id], atol=1e-6)
    assert_allclose(saved.sex, rows.male[saved.id.values])
    with pytest.warns(DataWarning, match="Do not pair them by position"):
        again = model.transform(X)
    assert_allclose(np.sort(again.compute(), axis=0), np.sort(S, axis=0), atol=1e-6)


def test_sweep_and_audit_see_the_true_groups(frame, rows):
    X, beside = arguments(frame.shuffle("town"), "series")
    quick = {"audit": False, "stability": 0, "significance": False, "n_init": 1, "random_state": 0}
    model = sweep(X, 3, **beside, equalize="means", **quick).model(3)
    assert true_gap(model, rows) < 1e-4
    assert audit(model, X, **beside).attributes[0].on_X.linear.value == pytest.approx(1)


def test_a_shuffled_frame_is_read_once_and_its_copy_goes_with_the_model(frame, tmp_path, in_passes):
    seen = []
    X = frame.shuffle("town")[FEATURES]
    X = X.map_partitions(lambda part: seen.append(len(part)) or part, meta=X.dtypes.to_dict())
    model = AA(3, n_init=1, random_state=0, work_dir=tmp_path).fit(X)
    assert model.coefficients_.compute().shape == (800, 3)
    assert sum(seen) == 800
    assert list(tmp_path.glob("fairaa-*"))
    del model
    gc.collect()
    assert not list(tmp_path.glob("fairaa-*"))


def test_every_read_of_a_frame_is_counted(frame, in_passes):
    seen = []
    read = frame.map_partitions(lambda part: seen.append(len(part)) or part, meta=frame.head(0))
    X, beside = arguments(read, "series")
    assert fair("auto").fit(X, **beside).n_passes_ * 800 == sum(seen)


@pytest.mark.parametrize("method", ["disk", "tasks"])
def test_values_that_cannot_be_paired_with_shuffled_rows_are_refused(method, frame, rows):
    mixed = frame.shuffle("town", ignore_index=True, shuffle_method=method)
    X, z = mixed[FEATURES], mixed.male
    pairs = [
        (X, rows.male.to_numpy()),
        (X.to_dask_array(), rows.male.to_numpy()),
        (rows[FEATURES].to_numpy(), z),
        (X.to_dask_array(), z.repartition(npartitions=2).to_dask_array()),
        (xr.DataArray(X.to_dask_array(lengths=True)), rows.male.to_numpy()),
    ]
    pairs += [(X.to_dask_array(), z.to_dask_array()), (X, z.compute())] * (method == "disk")
    for i, (features, values) in enumerate(pairs):
        argument = ("sensitive_features", "sample_weight")[i % 2]
        with pytest.raises(InputError, match=f"paired with {argument}.*shuffle.*persist"):
            AA(2).fit(features, **{argument: values})


def test_a_fixed_order_pairs_by_position(frame, rows):
    kept = frame.shuffle("town").persist()
    X, z, w = (kept[name].to_dask_array() for name in (FEATURES, "male", "w"))
    model = fair().fit(X, sensitive_features=z, sample_weight=w)
    assert true_gap(model, rows.assign(sex=rows.male)) < 1e-4
    keyed = frame.shuffle("town").set_index("person")[FEATURES]
    beside = {"sensitive_features": rows.sex.to_numpy(), "sample_weight": rows.w.to_numpy()}
    assert true_gap(fair().fit(keyed, **beside), rows) < 1e-4


def test_a_shuffled_array_alone_is_copied(frame, in_passes):
    model = AA(3, n_init=1, random_state=0).fit(frame.shuffle("town")[FEATURES].to_dask_array())
    assert isinstance(model.coefficients_, da.Array)
    assert_allclose(model.coefficients_.sum().compute(), 800)


def test_a_step_that_is_random_at_each_read_is_refused(frame):
    X = frame[[*FEATURES, "sex"]].map_partitions(lambda part: part.sample(frac=1))
    with pytest.raises(DataChangedError, match=r"another order at each read.*persist"):
        fair().fit(X, sensitive_features="sex")


def test_partitions_may_list_their_columns_in_another_order(rows):
    parts = [rows[:400][FEATURES], rows[400:][FEATURES[::-1]]]
    X = dd.from_map(lambda i: parts[i], [0, 1], meta=parts[0][:0], enforce_metadata=False)
    model = AA(3, n_init=1, random_state=0).fit(rows[FEATURES])
    assert_allclose(model.transform(X), model.coefficients_, atol=1e-6)
