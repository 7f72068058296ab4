"""Reads of a sparse X: which scans get sparse slabs, and that they hold the dense values."""

from dataclasses import dataclass

import dask
import numpy as np
import pytest
from scipy.sparse import csr_array, random_array

from fairaa_dask.inputs.data import Data
from fairaa_dask.inputs.values import row_array
from fairaa_dask.passes.reader import Reader
from fairaa_dask.passes.sums import SumScan

X = random_array((300, 400), density=0.05, format="csr", rng=0)


@dataclass(frozen=True, eq=False)
class EitherSum(SumScan):
    takes_sparse = True


def sums_and_sparse_rows(rows):
    return np.append(rows.X.sum(axis=0, dtype=np.float64), rows.sparse * len(rows))


def read(matrix, **options):
    reader = Reader(Data(row_array(matrix), **options), ())
    scans = [EitherSum(sums_and_sparse_rows), SumScan(sums_and_sparse_rows)]
    return *reader.scan(scans, "pass", "pass"), reader.checksums.fingerprint


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("log", [(), (3, 399)])
def test_only_a_scan_that_asks_gets_sparse_slabs_with_the_dense_checksum(dtype, log):
    matrix = (X * 100).astype(dtype)
    with dask.config.set({"fairaa.span-bytes": 8000}):
        asked, other, fingerprint = read(matrix, log=log)
    expected, _, dense_fingerprint = read(matrix.toarray(), log=log)
    assert (asked[-1], other[-1]) == (300, 0)
    np.testing.assert_allclose(asked[:-1], expected[:-1], rtol=1e-5)
    np.testing.assert_allclose(other[:-1], expected[:-1], rtol=1e-5)
    assert fingerprint == dense_fingerprint


def test_cells_stored_twice_are_added_without_touching_the_users_matrix():
    twice = csr_array(([1.0, 2.0, 4.0, -0.0], [7, 3, 7, 5], [0, 3, 4]), (2, 300))
    assert read(twice)[2] == read(twice.toarray())[2]
    assert twice.indices.tolist() == [7, 3, 7, 5]


def test_a_slab_with_a_gap_is_dense():
    holed = X.copy()
    holed.data[0] = np.nan
    assert read(holed)[0][-1] == 0


def test_blocks_follow_the_non_zeros():
    uneven = csr_array(X.toarray() * (np.arange(300) < 100)[:, None])
    edges = np.array(Data(row_array(uneven), block_bytes=2400).edges)
    assert np.diff(uneven.indptr[edges]).max() <= 200
    assert edges[-2] < 100 < edges[-1] == 300
