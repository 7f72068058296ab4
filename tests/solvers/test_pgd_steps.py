"""One iteration of the gradient solver, against the paper's dense formulas."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq

from fairaa_dask.numerics.design import Design
from fairaa_dask.numerics.feature_maps import LinearMap
from fairaa_dask.numerics.model import Fairness
from fairaa_dask.numerics.products import onto_simplex
from fairaa_dask.numerics.rows import Rows
from fairaa_dask.passes import gradient_steps
from fairaa_dask.passes.gradient_steps import InMemory, LostSError, SFolder
from fairaa_dask.solvers import pgd


def s_folder(path, edges):
    return SFolder(str(path), tuple(edges), spare=0, resumed=(0, ""))


def projected(V):
    """By root finding, which shares nothing with the solver's two projections."""

    def level(v):
        return brentq(lambda t: np.maximum(v - t, 0).sum() - 1, v.max() - 2, v.max(), xtol=1e-15)

    return np.array([np.maximum(v - level(v), 0) for v in V])


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_the_projection_onto_the_simplex(scale):
    V = scale * np.random.default_rng(0).normal(size=(30, 9)).round(1)
    assert_allclose(onto_simplex(V, 9), projected(V), atol=1e-11)
    sparse = onto_simplex(V, 2)
    assert np.count_nonzero(sparse, axis=1).max() <= 2
    assert_allclose(np.sort(sparse)[:, -2:], projected(np.sort(V)[:, -2:]), atol=1e-11)


@pytest.mark.parametrize("K", [3, 14])
def test_an_iteration_is_the_papers_pair_of_steps(K, monkeypatch):
    monkeypatch.setattr(pgd, "_C_TRIALS", 1)
    rng, n, lam = np.random.default_rng(K), 120, 0.4
    X, z = rng.normal(size=(n, 5)), rng.integers(3, size=n)
    members = np.eye(3)[z].T
    Z, gram = members - members.mean(axis=1, keepdims=True), X @ X.T
    S, C = rng.dirichlet(np.ones(K), n), np.eye(n)[:K]

    def E(S):
        return np.sum((X - S @ C @ X) ** 2) + lam * np.sum((Z @ S) ** 2)

    gradient_S = 2 * (S @ C @ gram @ C.T - gram @ C.T + lam * Z.T @ Z @ S)
    best_S = min((projected(S - 0.01 * t * gradient_S) for t in pgd._TRIALS), key=E)
    gradient_C = 2 * (best_S.T @ best_S @ C @ gram - best_S.T @ gram)
    best_C = projected(C - 0.01 / np.sum(best_S**2, axis=0)[:, None] * gradient_C)

    rows = Rows(np.arange(n), X, z[:, None].astype(float), np.ones(n))
    design = Design((3,), n, members.mean(axis=1), members.var(axis=1), np.ones(3))
    feature_map = LinearMap(np.zeros(5), np.ones(5))
    f = pgd.Objective(feature_map, Fairness(design), lam, gram.trace(), entering=32, support=n)
    state = pgd.GradientState(rows[:K], np.eye(K), C @ X, lam * Z @ S, 0.0, alpha=0.01, beta=0.01)
    state = pgd.over(rows, pgd.iteration(f, state, InMemory(S), InMemory(np.empty_like(S))))

    assert_allclose(state.S, best_S, atol=1e-10)
    assert_allclose(state.C @ np.eye(n)[state.members.ids], best_C, atol=1e-10)
    C = best_C
    assert state.losses == pytest.approx([E(best_S)])

    # Every trial overshoots, so S must stay.
    wild = replace(state, alpha=1e6)
    after = pgd.over(rows, pgd.iteration(f, wild, InMemory(wild.S), InMemory(np.empty_like(S))))
    assert_allclose(after.S, wild.S, atol=1e-12)
    assert after.alpha < wild.alpha
    assert after.losses[1] <= after.losses[0]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.sets(st.integers(1, 29), max_size=3), st.sets(st.integers(0, 29), min_size=1))
def test_a_stored_S_returns_what_any_blocks_wrote(tmp_path_factory, cuts, kept):
    edges, ids = [0, *sorted(cuts), 30], np.array(sorted(kept))
    folder = s_folder(tmp_path_factory.mktemp("S"), edges)
    S = np.random.default_rng(0).random((30, 2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gradient_steps, "_CHUNK_VALUES", 14)
        generation = folder.create(1, 2)
    for block in reversed(np.split(ids, np.searchsorted(ids, edges[1:-1]))):
        cursor = generation.cursor()
        for part in np.array_split(block, 2):
            cursor.write(part, S[part])
        cursor.flush()
    assert_array_equal(folder.open(1).cursor().read(ids), S[ids])


def test_only_other_iterations_are_removed_and_damage_shows(tmp_path):
    folder = s_folder(tmp_path, [0, 2])
    for number in (1, 2):
        cursor = folder.create(number, 1).cursor()
        cursor.write(np.arange(2), np.ones((2, 1)))
        cursor.flush()
    (tmp_path / "S-notes").mkdir()
    folder.release(2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["S-2", "S-notes"]
    chunk = tmp_path / "S-2/S/c/0/0"
    chunk.write_bytes(b"\1" + chunk.read_bytes()[1:])
    for number in (1, 2):
        with pytest.raises(LostSError):
            folder.open(number).cursor().read(np.arange(2))
