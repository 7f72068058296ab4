"""solver="pgd" as users meet it, with its objective recomputed from X, S and C."""

import json
import pickle
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from fairaa_dask import AA, FairAA, FairKernelAA, load
from fairaa_dask.cli import main
from fairaa_dask.errors import DataChangedError, InputError, StoreError
from fairaa_dask.estimators.base import spec_of
from fairaa_dask.execution import graphs
from fairaa_dask.fit import fit_together
from fairaa_dask.inputs.adapters import as_data
from fairaa_dask.solvers import pgd
from tests.processes import local_client

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

PGD = {"solver": "pgd", "random_state": 0, "n_init": 2}
PASSES = {"fairaa.sample-rows": 100}
BLOCKS = {**PASSES, "fairaa.span-bytes": 4000}


def mixtures(n=400, d=4, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.integers(2, size=n)
    shares = rng.dirichlet([0.5] * 3, n) + 0.3 * np.eye(3)[z]
    return shares @ rng.normal(size=(3, d)) + 0.1 * rng.normal(size=(n, d)), z


X, z = mixtures()


def check(model, X, z=None, lam=0.0, w=None):
    """What holds for every fit."""
    w = np.ones(len(X)) if w is None else w
    S, C = np.asarray(model.coefficients_), model.arch_coefficients_.toarray()
    for factor in (S, C):
        assert factor.min() >= 0
        assert_allclose(factor.sum(axis=1), 1, atol=1e-9)
    penalty = lam * np.sum(((w * (z - np.average(z, weights=w))) @ S) ** 2) if lam else 0.0
    assert model.objective_ == pytest.approx(w @ np.sum((X - S @ C @ X) ** 2, axis=1) + penalty)
    assert (np.diff(model.loss_) <= 1e-9 * model.loss_[0]).all()
    assert (model.loss_[-1], len(model.loss_)) == (model.objective_, model.n_iter_)


@contextmanager
def after_each_iteration(monkeypatch, action):
    iteration = pgd.iteration

    def watched(*arguments):
        state = yield from iteration(*arguments)
        if state.S is None:  # the starts iterate too, with S in memory
            action(state)
        return state

    with monkeypatch.context() as patch, dask.config.set(PASSES):
        patch.setattr(pgd, "iteration", watched)
        yield


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 12))]
)
def test_the_objective_never_rises(seed):
    rng = np.random.default_rng(seed)
    rows, groups = mixtures(60, rng.integers(1, 7), seed)
    scale, K = 10.0 ** rng.integers(-4, 5), int(rng.choice([1, 2, 3, 5, 14]))
    lam = scale**2 * rng.choice([0, 0.01, 1, 1000])
    rows[0] *= rng.choice([1, 100])
    rows = scale * (rows + rng.choice([0, 1e4]))
    model = FairAA(K, lam=lam, trim=0, max_iter=60, **PGD).fit(rows, sensitive_features=groups)
    check(model, rows, groups, lam)


@pytest.mark.parametrize("lam", [0.0, 0.1])
def test_it_reaches_the_default_solvers_model(lam, tmp_path):
    model = FairAA(3, lam=lam, **PGD).fit(X, sensitive_features=z)
    default = FairAA(3, lam=lam, random_state=0).fit(X, sensitive_features=z)
    assert model.converged_
    assert model.objective_ == pytest.approx(default.objective_, rel=1e-3)
    assert model.arch_coefficients_.nnz <= 3 * 10
    assert_allclose(model.archetypes_, model.arch_coefficients_ @ X, atol=1e-12)
    model.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    assert loaded.solver == "pgd"
    assert_allclose(loaded.transform(X, sensitive_features=z), model.coefficients_, atol=1e-9)


def test_passes_find_rows_that_the_sample_lacks():
    default = FairAA(3, lam=0.01, random_state=0).fit(X, sensitive_features=z)
    with dask.config.set({"fairaa.sample-rows": 16}):
        model = FairAA(3, lam=0.01, tol=1e-3, **PGD).fit(X, sensitive_features=z)
    check(model, X, z, 0.01)
    assert model.loss_[0] > 1.05 * default.objective_
    assert model.objective_ == pytest.approx(default.objective_, rel=2e-3)


@pytest.mark.parametrize("budget", [{}, PASSES], ids=["in memory", "passes"])
def test_weights_count_as_repeated_rows(budget):
    w = np.where(np.abs(X[:, 0]) == np.abs(X[:, 0]).max(), 0, np.arange(400) % 3)
    with dask.config.set(budget):
        model = FairAA(3, lam=0.01, max_iter=20, **PGD)
        model.fit(X, sensitive_features=z, sample_weight=w)
    check(model, X, z, 0.01, w)
    assert w[model.arch_coefficients_.indices].all()
    repeated = FairAA(3, lam=0.01, random_state=0)
    repeated.fit(X.repeat(w, axis=0), sensitive_features=z.repeat(w))
    assert model.objective_ == pytest.approx(repeated.objective_, rel=0.01)


@pytest.mark.parametrize(
    ("settings", "attributes"),
    [
        ({"standardize": True, "missing": "mean"}, z),
        ({"missing": "drop"}, z),
        ({"blind": True}, z),
        ({}, {"group": np.arange(400) % 3 * z, "age": X[:, 1] + z}),
    ],
    ids=["standardize", "drop", "blind", "two attributes"],
)
def test_options_mean_what_they_do_to_the_default_solver(settings, attributes):
    rows = X.copy()
    if "missing" in settings:
        rows[[3, *range(100, 230)], 1] = np.nan
    rows = da.from_array(rows, ((110, 120, 0, 170), 2))
    with dask.config.set(BLOCKS):
        model, default = (
            FairAA(3, fairness=0.3, **settings, **solver).fit(rows, sensitive_features=attributes)
            for solver in ({"max_iter": 30, **PGD}, {"random_state": 0, "n_init": 1})
        )
    assert (np.diff(model.loss_) <= 0).all()
    assert model.objective_ == pytest.approx(default.objective_, rel=0.01)
    assert model.coefficients_.shape == default.coefficients_.shape


@pytest.mark.parametrize("budget", [{}, PASSES], ids=["in memory", "passes"])
@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
def test_it_serves_kernels(kernel, budget):
    rows, groups = X[:200, :2], z[:200]
    gram, params = rbf_kernel(rows, gamma=0.5), {"gamma": 0.5} if kernel == "rbf" else None
    model = FairKernelAA(3, lam=0.1, kernel=kernel, kernel_params=params, max_iter=12, **PGD)
    with dask.config.set(budget):
        model.fit(rows if params else gram, sensitive_features=groups)
    S = model.coefficients_
    R = np.eye(200) - S @ model.arch_coefficients_.toarray()
    penalty = 0.1 * np.sum(((groups - groups.mean()) @ S) ** 2)
    assert model.objective_ == pytest.approx(np.sum(R @ gram * R) + penalty, rel=1e-3)
    assert (np.diff(model.loss_) <= 0).all()


@pytest.mark.parametrize("rows", [np.eye(3).repeat(4, axis=0), np.ones((12, 3))])
@pytest.mark.filterwarnings("ignore:Every row of X")
def test_exact_fits_converge(rows):
    model = AA(3, **PGD).fit(rows)
    assert model.converged_
    assert model.rss_ < 1e-12


def test_an_infinite_strength_says_what_to_set():
    with pytest.raises(InputError, match=r"finite strength. Set `fairness` or `lam`"):
        FairAA(3, **PGD).fit(X, sensitive_features=z)


def test_every_read_is_counted_and_max_iter_warns():
    reads = []
    rows = da.from_array(X, -1).map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    with dask.config.set(PASSES), pytest.warns(ConvergenceWarning, match="in 4 iterations"):
        model = AA(3, max_iter=4, **PGD).fit(rows)
    assert model.n_passes_ == len(reads) == 2 + 2 * 4 + 1


def test_models_share_their_reads_and_equal_their_own_fits():
    alone = [FairAA(K, fairness=1, max_iter=5 - K, **PGD) for K in (2, 3)]
    specs = list(map(spec_of, alone))
    with dask.config.set(PASSES), fit_together(specs, as_data(X, z)) as together:
        for shared, own in zip(together, alone, strict=True):
            assert_array_equal(shared.loss, own.fit(X, sensitive_features=z).loss_)
    shared_reads = max(each.outcome.n_passes for each in together)
    assert shared_reads < sum(each.n_passes_ for each in alone) - 4


def test_nothing_grows_with_the_iterations(monkeypatch, tmp_path):
    run, tasks, stored, sizes = graphs.run, [], [], []
    monkeypatch.setattr(graphs, "run", lambda g, *a, **k: tasks.append(len(g)) or run(g, *a, **k))

    def record(state):
        stored.append(len(list(tmp_path.rglob("S-*"))))
        sizes.append(len(pickle.dumps(state)))

    with after_each_iteration(monkeypatch, record):
        AA(3, max_iter=10, work_dir=tmp_path, **PGD).fit(da.from_array(mixtures(1000)[0]))
    assert len(set(tasks[-20:])) == 1
    assert stored == [1] + [2] * 9
    assert max(sizes) < 1000 * 3 * 8 / 4
    assert not list(tmp_path.iterdir())


def test_changed_data_and_a_lost_S_are_errors(monkeypatch, tmp_path):
    source, work = zarr.array(X, chunks=(200, 4), store=tmp_path / "X.zarr"), tmp_path / "work"

    def lose(_):
        next(work.rglob("S-*/S/c/0/0")).unlink()

    def change(_):
        source[5] = 0.0

    for action, error, message in [
        (lose, StoreError, "lost a chunk"),
        (change, DataChangedError, "have changed"),
    ]:
        with after_each_iteration(monkeypatch, action), pytest.raises(error, match=message):
            AA(3, work_dir=work, **PGD).fit(source)
        assert not list(work.iterdir())


@pytest.mark.slow
def test_threads_and_a_cluster_give_the_same_bits(tmp_path):
    source = zarr.array(X, chunks=(100, 4), store=tmp_path / "X.zarr")
    groups = zarr.array(z, chunks=(100,), store=tmp_path / "z.zarr")

    def fit():
        model = FairAA(3, lam=0.1, max_iter=3, work_dir=tmp_path / "work", **PGD)
        return model.fit(source, sensitive_features=groups)

    with dask.config.set(BLOCKS):
        threaded = fit()
        with local_client():
            clustered = fit()
    check(threaded, X, z, 0.1)
    assert_array_equal(clustered.loss_, threaded.loss_)
    assert_array_equal(clustered.archetypes_, threaded.archetypes_)


def test_the_command(tmp_path):
    zarr.save_group(str(tmp_path / "in.zarr"), X=X, group=z)
    words = ["fit", str(tmp_path / "in.zarr"), "--out", str(tmp_path / "out.zarr"), "--json"]
    words += ["-k", "3", "--sensitive", "group", "--solver", "pgd", "--seed", "0", "--no-audit"]
    refused = CliRunner().invoke(main, words)
    assert (refused.exit_code, "--fairness" in refused.stderr) == (2, True)
    done = CliRunner().invoke(main, [*words, "--lam", "0.1"])
    assert json.loads(done.stdout)["converged"]
    check(load(tmp_path / "out.zarr"), X, z, 0.1)
