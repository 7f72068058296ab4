"""Each blocked reduction against dense NumPy, over drawn chunkings."""

from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fairaa_dask.inputs.adapters import as_data
from fairaa_dask.numerics.feature_maps import LinearMap, Scaling
from fairaa_dask.numerics.model import Fairness, Model
from fairaa_dask.passes.attributes import summarise_attributes
from fairaa_dask.passes.farthest import FarCandidatesScan, FarthestRowsScan
from fairaa_dask.passes.reader import Reader
from fairaa_dask.passes.s_update import Search, SUpdateScan
from fairaa_dask.passes.statistics import (
    MomentsScan,
    PoissonSampler,
    StatisticsScan,
)
from tests.oracles import best_S, dense_Z, gap, mixture

N, D, K = 120, 4, 3
X, z = mixture(N, D, K, groups=3)
X += 1e4
w = np.random.default_rng(1).integers(4, size=N).astype(float)
MEAN = np.average(X, axis=0, weights=w)
SPACE = LinearMap(MEAN, np.array([1.0, 2.0, 0.5, 1.0]))
FITTED = (X - MEAN) * SPACE.factor


def cuts(size):
    """Chunk sizes that may be ragged, tiny or empty."""
    edges = st.lists(st.integers(0, size), max_size=7).map(sorted)
    return edges.map(lambda inner: tuple(np.diff([0, *inner, size]).tolist()))


chunkings = st.tuples(cuts(N), cuts(D), cuts(N), cuts(N), st.sampled_from([64, 600, 10**6]))


def read(chunking, make_scans, values=X):
    rows, columns, z_rows, w_rows, block_bytes = chunking
    with dask.config.set({"fairaa.span-bytes": block_bytes}):
        data = as_data(
            da.from_array(values, (rows, columns)),
            da.from_array(z, (z_rows,)),
            da.from_array(w, (w_rows,)),
        )
        census = summarise_attributes(data, ["auto"], drop=False)
        reader = Reader(data, census.attributes)
        return reader.scan(make_scans(census), "test", "test"), reader


def survey_scan(census):
    return [StatisticsScan(PoissonSampler.of(census, 30, 5, seed=0), (3,))]


WHOLE = ((N,), (D,), (N,), (N,), 10**6)


@given(chunkings)
def test_column_statistics(chunking):
    (survey,), reader = read(chunking, survey_scan)
    np.testing.assert_allclose(survey.columns.mean, MEAN, rtol=1e-14)
    np.testing.assert_allclose(survey.columns.squares, w @ (X - MEAN) ** 2, rtol=1e-10)
    np.testing.assert_allclose(survey.attributes.groups[0], np.bincount(z, w))
    assert survey.rows == np.count_nonzero(w)

    (whole,), whole_reader = read(WHOLE, survey_scan)
    assert 15 < len(survey.sample) < 50
    assert survey.sample.ids.tolist() == whole.sample.ids.tolist()
    np.testing.assert_array_equal(survey.sample.X, X[survey.sample.ids])
    assert reader.checksums.fingerprint == whole_reader.checksums.fingerprint


def test_the_fingerprint_sees_one_bit_and_the_order_of_rows():
    nudged, swapped = X.copy(), X.copy()
    nudged[7, 2] = np.nextafter(X[7, 2], 0)
    swapped[[3, 4]] = X[[4, 3]]
    prints = {read(WHOLE, survey_scan, x)[1].checksums.fingerprint for x in (X, nudged, swapped)}
    assert len(prints) == 3


@given(chunkings)
def test_far_rows_and_moments(chunking):
    (far, moments), _ = read(
        chunking, lambda _: [FarthestRowsScan(SPACE, 9, 0.0), MomentsScan(np.sin)]
    )
    distances = np.square(FITTED).sum(axis=1) * (w > 0)
    assert far.rows.ids.tolist() == sorted(np.argsort(-distances)[:9])
    np.testing.assert_allclose(moments.mean, np.average(np.sin(X), axis=0, weights=w))


@given(chunkings, st.booleans(), st.sampled_from([0, 0.02, 1]), st.integers(1, 12))
@example(WHOLE, True, 0, 9)
def test_no_row_beyond_the_far_candidates_exceeds_their_bound(chunking, standardize, drift, size):
    x, scaling = X + drift * np.arange(N)[:, None], Scaling(standardize, np.array([1, 4, 0, 0.5]))
    x[::7, 1] = np.nan
    (candidates, moments), _ = read(
        chunking, lambda _: [FarCandidatesScan(scaling, size), MomentsScan.of_columns()], x
    )
    feature_map = scaling.feature_map(moments)
    distances = np.sqrt(
        np.nansum(np.square((x - feature_map.centre) * feature_map.factor), axis=1)
    ) * (w > 0)
    assert np.delete(distances, candidates.rows.ids).max() <= candidates.radius_in(feature_map)
    if found := FarthestRowsScan(feature_map, size, 0.0).among(candidates):
        assert found.rows.ids.tolist() == sorted(np.argsort(-distances)[:size])


@pytest.fixture(scope="module")
def solved():
    """A model with multipliers, and its S by a convex solver."""
    design = read(WHOLE, survey_scan)[0][0].attributes.design(balanced=False)
    A, U = FITTED[[0, 1, 2]] * 2, np.random.default_rng(2).normal(size=(3, K))
    # b = A x − Uᵀz is the plain problem of a row moved within the archetypes' span.
    moved = FITTED - dense_Z(z, w).T @ U @ np.linalg.pinv(A).T
    return Model(SPACE, Fairness(design), A, U, 1e-12), best_S(moved, A)[0]


@given(chunking=chunkings)
def test_solver_pass(solved, chunking):
    model, S = solved
    directions = np.random.default_rng(3).normal(size=(K, D))
    scan = SUpdateScan(model, model.fairness.design, Search(directions, np.full(K, np.inf), 4))
    plain = replace(scan, model=replace(model, fairness=Fairness.none(), U=model.U[:0]))
    (found, other), reader = read(chunking, lambda _: [scan, plain])

    np.testing.assert_allclose(found.sums.P, (S.T * w) @ S, atol=2e-3)
    np.testing.assert_allclose(found.sums.Q, (S.T * w) @ FITTED, atol=5e-3)
    np.testing.assert_allclose(found.sums.ZS, (dense_Z(z, w) * w) @ S, atol=2e-3)
    assert scan.observed.gap(found.sums.group_sums) == pytest.approx(gap(S, z, w), abs=1e-4)
    scores = np.where(w > 0, directions @ FITTED.T, np.inf)
    assert found.candidates.rows.ids.tolist() == np.unique(np.argsort(scores)[:, :4]).tolist()

    (whole,), _ = read(WHOLE, lambda _: [scan])
    np.testing.assert_allclose(found.sums.H, whole.sums.H, atol=1e-11)
    np.testing.assert_allclose(found.sums.Q, whole.sums.Q, atol=1e-10)
    assert not np.allclose(found.sums.P, other.sums.P)
    assert reader.reads == 1
