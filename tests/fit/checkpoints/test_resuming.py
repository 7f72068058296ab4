"""A resumed fit is the uninterrupted fit; a checkpoint of another fit is refused."""

import shutil
from functools import cache
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest

import fairaa_dask
from fairaa_dask import AA, FairAA, FairKernelAA, KernelAA
from fairaa_dask.errors import DataChangedError, InputError, StoreError
from tests.fit.checkpoints.drivers import BLOCKS, before, mixtures
from tests.fit.checkpoints.stops import READ_X, contents, failing, slow_except, stopped_at_read

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Z = mixtures()
HOLED = np.where(np.random.default_rng(1).random(X.shape) < 0.01, np.nan, X)


def laplace(A, B, width=8.0):
    return np.exp(-np.abs(A[:, None] - B).sum(axis=2) / width)


def fit(kind=FairAA, X=X, z=Z, w=None, chunk=500, **params):
    params = {"n_archetypes": 3, "random_state": 0, "n_init": 1, "checkpoint": "saved"} | params
    if kind in (FairAA, FairKernelAA):
        params.setdefault("equalize", "means")
    lazy = da.from_array(X, (chunk, -1))
    return kind(**params).fit(lazy, sensitive_features=z, sample_weight=w)


def assert_same(model, expected):
    np.testing.assert_array_equal(model.loss_, expected.loss_)
    np.testing.assert_array_equal(model.archetypes_, expected.archetypes_)
    np.testing.assert_array_equal(model.coefficients_, expected.coefficients_)
    assert model.n_passes_ == expected.n_passes_


CASES = {
    "plain": {"kind": AA, "z": None, "X": X.astype(np.float32)},
    "fair": {"standardize": True, "max_iter": 3},
    "hidden": {"equalize": "auto"},
    "weighted, continuous": {"z": X[:, 0] + Z, "w": 1.0 + Z, "fairness": 2, "max_iter": 3},
    "blind, with holes": {"blind": True, "X": HOLED, "missing": "drop", "max_iter": 3},
    "kernel": {"kind": FairKernelAA, "n_landmarks": 24, "max_iter": 3},
    "own kernel": {"kind": KernelAA, "kernel": laplace, "n_landmarks": 60, "max_iter": 2},
    "gradients": {"solver": "pgd", "fairness": 1, "max_iter": 3},
}
_LEFT = {}


@cache
def uninterrupted(case="default"):
    return fit(**CASES.get(case, {}), checkpoint=None)


def stop_at(read, case="default"):
    """Leave in "saved" what a fit leaves that is stopped at this read. Each is run only once."""
    if (read, case) not in _LEFT:
        with stopped_at_read(read):
            fit(**CASES.get(case, {}))
        _LEFT[read, case] = contents("saved")
    for path, content in _LEFT[read, case].items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


@pytest.mark.filterwarnings("ignore:The .* landmarks capture")
@pytest.mark.parametrize("case", slow_except(CASES, "fair", "kernel", "gradients"))
def test_a_stop_at_any_read_costs_that_read_alone(case, blocks_read):
    expected, copies = uninterrupted(case), []

    def copy():
        copies.append(shutil.copytree("saved", f"copy-{len(copies)}"))

    with pytest.MonkeyPatch.context() as patch:
        before(READ_X, copy, patch.setattr)
        model = fit(**CASES[case])
    assert_same(model, expected)
    assert len(copies) == expected.n_passes_ > 3
    for done, folder in enumerate(copies):
        shutil.rmtree("saved")
        Path(folder).rename("saved")
        blocks_read.clear()
        model = fit(**CASES[case])
        assert len(blocks_read) == BLOCKS * (expected.n_passes_ - done)
        assert_same(model, expected)


@pytest.mark.parametrize("case", ["fair", "gradients"])
def test_a_finished_fit_only_compares_the_data_and_keeps_little(case, blocks_read):
    expected = fit(**CASES[case])
    files = contents("saved")
    assert len(files) == 5  # the lock, the header, the sample and two states
    blocks_read.clear()
    model = fit(**CASES[case])
    assert len(blocks_read) == BLOCKS
    assert_same(model, expected)
    assert contents("saved") == files


@pytest.mark.parametrize("case", ["fair", "gradients"])
def test_data_that_fit_in_the_sample_resume_too(case):
    with dask.config.set({"fairaa.sample-rows": None}):
        expected = fit(**CASES[case], checkpoint=None)
        stop = failing("fairaa_dask.progress.Progress:iteration", 1, KeyboardInterrupt)
        with stop, pytest.raises(KeyboardInterrupt):
            fit(**CASES[case])
        with pytest.raises(DataChangedError):
            fit(**CASES[case], X=X + 1)
        assert_same(fit(**CASES[case]), expected)


@pytest.mark.parametrize("read", [1, 4])
def test_a_drawn_seed_is_kept(read):
    np.random.seed(5)  # noqa: NPY002
    expected = fit(random_state=None, checkpoint=None, max_iter=2)
    np.random.seed(5)  # noqa: NPY002
    with stopped_at_read(read) as stop:
        fit(random_state=None, max_iter=2)
    assert "run again, resumes" in stop.value.__notes__[0]
    assert_same(fit(random_state=None, max_iter=2), expected)


@pytest.mark.parametrize("solver", ["auto", "pgd"])
def test_a_sweep_resumes(solver, blocks_read):
    def sweep(checkpoint, k=(2, 3), seed=None):
        settings = {"solver": solver, "max_iter": 4, "n_init": 1, "random_state": seed}
        settings |= {"fairness": [0, 5], "audit": False, "stability": 0, "checkpoint": checkpoint}
        settings |= {"significance": False} if solver == "pgd" else {}
        return fairaa_dask.sweep(da.from_array(X, (500, -1)), k, sensitive_features=Z, **settings)

    with stopped_at_read(5):
        sweep("saved")
    with pytest.raises(InputError, match=r"was \[2, 2, 3, 3\] and is now \[2, 2, 4, 4\]"):
        sweep("saved", k=(2, 4))
    blocks_read.clear()
    resumed = sweep("saved")
    assert len(blocks_read) == BLOCKS * (resumed.attrs["n_passes"] - 4)
    expected = sweep(None, seed=resumed.attrs["seed"])
    for k, fairness in [(2, 0), (3, 5)]:
        assert_same(resumed.model(k, fairness=fairness), expected.model(k, fairness=fairness))


@pytest.mark.parametrize("case", ["fair", "gradients"])
def test_the_same_data_in_other_chunks_are_accepted(case):
    stop_at(5, case)
    with pytest.raises(DataChangedError):
        fit(**CASES[case], chunk=400, X=X[::-1])
    model, expected = fit(**CASES[case], chunk=400), uninterrupted(case)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-4)


@pytest.mark.parametrize(
    ("what", "read"), [("X", 2), ("z", 3), ("w", 3), ("X", 5), ("X", None), ("z", None)]
)
def test_one_changed_value_is_noticed(what, read):
    data = {"X": X, "z": Z, "w": np.ones(len(X))}
    if read:
        with stopped_at_read(read):
            fit(**data, max_iter=3)
    else:
        fit(**data, max_iter=3)
    changed = data[what].copy()
    changed[1_234] = 1 - changed[1_234]
    with pytest.raises(DataChangedError, match=r"data have changed.*checkpoint at"):
        fit(**data | {what: changed}, max_iter=3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_archetypes": 4}, r"other settings: the number of archetypes was 3 and is now 4\."),
        ({"random_state": 1}, "the seed was 0 and is now 1"),
        ({"fairness": 2}, "fairness was inf and is now 2.0"),
        ({"equalize": "auto"}, "equalize was means and is now auto"),
        ({"kind": AA}, "fairness was inf and is now 0.0"),
        ({"standardize": True, "tol": 0.1}, "standardize was False and is now True; tol was"),
        ({"init": X[:3]}, "init was auto and is now #"),
        ({"kind": FairKernelAA}, "kernel was None and is now rbf"),
        ({"X": X[:-1], "z": Z[:-1]}, "other data: the number of rows was 2000 and is now 1999"),
        ({"X": X.astype(np.float32)}, "the precision was float64 and is now float32"),
        ({"z": {"age": Z}}, r"attributes was .* and is now \['age'\]"),
        ({"w": np.ones(len(X))}, "row weights was False and is now True"),
    ],
)
def test_another_fit_is_refused_with_what_differs(change, message, blocks_read):
    stop_at(3)
    files = contents("saved")
    blocks_read.clear()
    with pytest.raises(InputError, match=message):
        fit(**change)
    assert not blocks_read
    assert contents("saved") == files


@pytest.mark.filterwarnings("ignore:The .* landmarks capture")
def test_a_kernel_function_is_known_by_its_values():
    with stopped_at_read(5):
        fit(**CASES["own kernel"])
    with pytest.raises(InputError, match="the kernel now gives other values"):
        fit(**CASES["own kernel"], kernel_params={"width": 9.0})
    fit(**CASES["own kernel"] | {"kernel": lambda A, B: laplace(A, B)})


def test_a_fit_that_refused_its_data_does_not_stand_in_the_way_of_the_mended_one():
    with pytest.raises(InputError, match="NaN"):
        fit(X=HOLED)
    assert fit(X=HOLED, missing="mean").converged_


def test_a_folder_of_other_files_is_left_alone():
    Path("saved").mkdir()
    Path("saved/notes.txt").write_text("mine")
    with pytest.raises(StoreError, match="is not a checkpoint, and not empty"):
        fit()
    with pytest.raises(StoreError, match="Not a directory"):
        fit(checkpoint="saved/notes.txt")
    assert contents("saved") == {Path("saved/notes.txt"): b"mine"}


@pytest.mark.parametrize("location", ["", True, 3])
def test_a_checkpoint_must_be_a_place(location):
    with pytest.raises(InputError, match="`checkpoint` must be a folder"):
        fit(checkpoint=location)
