"""A PLINK file gives the model of its genotypes, with the missing calls left out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fairaa_dask import AA, load, read_plink
from fairaa_dask.errors import InputError, StoreError
from fairaa_dask.inputs.adapters import as_data

bed_reader = pytest.importorskip("bed_reader")

rng = np.random.default_rng(0)
CALLS = rng.binomial(2, rng.dirichlet([0.3] * 2, 30) @ rng.random((2, 12))).astype(np.float32)
CALLS[rng.random(CALLS.shape) < 0.05] = np.nan


def write(path, calls=CALLS, **properties):
    bed_reader.to_bed(path, calls, properties)
    return path


def test_calls_people_and_variants(tmp_path):
    people = {"fid": ["a", "b"] * 15, "iid": np.arange(30) // 2, "sex": [1, 2, 0] * 10}
    people["pheno"] = [2, 1, 0, -9, 1] * 6
    variants = {"sid": [".", "rs1", "rs1", *"abcdefghi"], "bp_position": range(5, 17)}
    variants |= {"chromosome": ["X"] * 12, "allele_1": ["G"] * 12}
    read = read_plink(write(tmp_path / "in.bed", **people, **variants))
    data = as_data(read)
    assert_array_equal(data.X.piece(3, 30).whole(), CALLS[3:])
    assert data.feature_names[:3] == ("X:5_G", "rs1_G", "rs1_G-1")
    assert list(data.identities["iid"].values[:2]) == ["a_0", "b_0"]
    assert list(read.obs["sex"][:3].fillna("")) == ["male", "female", ""]
    assert list(read.obs["phenotype"][:4].fillna("")) == ["case", "control", "", ""]


def test_missing_calls_need_no_option(fairaa, tmp_path):
    write(tmp_path / "in.bed", np.c_[CALLS, np.full(30, np.nan, np.float32)])
    fairaa("fit in.bed -k 2 --out r.zarr")
    expected = AA(2, missing="ignore", n_init=1, random_state=0).fit(CALLS)
    assert_allclose(load("r.zarr").archetypes_[:, :12], expected.archetypes_, atol=1e-3)
    S = load("r.zarr").transform(read_plink("in.bed"))
    assert_allclose(S, expected.coefficients_, atol=1e-3)


def test_another_counted_allele_is_refused(tmp_path):
    model = AA(2, n_init=1, missing="ignore").fit(read_plink(write(tmp_path / "in.bed")))
    flipped = write(tmp_path / "new.bed", allele_1=["A2", *["A1"] * 11])
    with pytest.raises(InputError, match="not seen: 'sid1_A2'"):
        model.transform(read_plink(flipped))


@pytest.mark.parametrize("suffix", [".bed", ".bim", ".fam"])
def test_files_that_do_not_agree_are_refused(suffix, tmp_path):
    damaged = write(tmp_path / "in.bed").with_suffix(suffix)
    content = damaged.read_bytes()
    lines = content.splitlines(keepends=True)
    damaged.write_bytes(content[:-1] if suffix == ".bed" else b"".join(lines[:-4]))
    with pytest.raises(StoreError, match=r"Cannot read .*in\.bed"):
        read_plink(tmp_path / "in.bed")
