"""10x folders and Matrix Market files give the matrix that SciPy wrote, whatever their order."""

import gc
import gzip
from pathlib import Path

import dask
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array

from fairaa_dask import AA, describe, load, read_mtx
from fairaa_dask.errors import DataWarning, FairAAError
from fairaa_dask.inputs.adapters import as_data

COUNTS = np.random.default_rng(0).poisson(1.0, (40, 6)) * (np.arange(40) % 9 > 0)[:, None]
SYMBOLS = ["CD3D", "TBCE", "NA", "TBCE", "CD3D", "CD19"]
TYPES = ["Gene Expression"] * 4 + ["Antibody Capture"] * 2
BARCODES = [f"ACG{i}-{1 + i % 2}" for i in range(40)]


def write_10x(folder, version=3, zipped=False, prefix=""):
    folder.mkdir(exist_ok=True)
    scipy.io.mmwrite(folder / f"{prefix}matrix.mtx", coo_array(COUNTS).T, comment="metadata")
    rows = [(f"ENSG{j}", x, TYPES[j])[:version] for j, x in enumerate(SYMBOLS)]
    name = "features" if version == 3 else "genes"
    (folder / f"{prefix}{name}.tsv").write_text("".join("\t".join(x) + "\n" for x in rows))
    (folder / f"{prefix}barcodes.tsv").write_text("\n".join(BARCODES) + "\n")
    for path in list(folder.iterdir()) if zipped else ():
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    return folder


def values(data):
    return data.X.piece(0, data.X.shape[0]).whole()


@pytest.mark.parametrize("zipped", [False, True])
def test_version_2_has_cells_as_rows_and_distinct_symbols(zipped, tmp_path):
    data = as_data(read_mtx(write_10x(tmp_path, 2, zipped)))
    assert_array_equal(values(data), COUNTS)
    assert data.feature_names == ("CD3D", "TBCE", "NA", "TBCE-1", "CD3D-1", "CD19")
    assert list(data.identities["barcode"].values) == BARCODES


@pytest.mark.parametrize("zipped", [False, True])
def test_version_3_gives_one_feature_type(zipped, tmp_path):
    cells = read_mtx(write_10x(tmp_path, 3, zipped, prefix="GSM1_"))
    with pytest.warns(DataWarning, match="can name Antibody Capture"):
        assert_array_equal(values(as_data(cells)), COUNTS[:, :4])
    assert_array_equal(values(as_data(cells, use_rep="Antibody Capture")), COUNTS[:, 4:])


@pytest.mark.parametrize("form", ["shuffled", "symmetric", "pattern", "dense", "typed"])
def test_a_lone_file_is_read_as_it_stands_in_many_parts(form, tmp_path):
    path, rng = tmp_path / "m.mtx", np.random.default_rng(0)
    X = {"symmetric": COUNTS @ COUNTS.T, "pattern": COUNTS.clip(max=1)}.get(form, COUNTS / 8)
    entries = coo_array(X)
    order = rng.permutation(entries.nnz)
    entries = coo_array((entries.data[order], tuple(x[order] for x in entries.coords)), X.shape)
    field = "pattern" if form == "pattern" else None
    scipy.io.mmwrite(path, X if form == "dense" else entries, field=field)
    if form == "typed":
        banner, _, body = path.read_text().partition("\n")
        path.write_text(f"{banner}\n" + body.replace(" ", " \t").replace("\n", "\r\n\r\n").strip())
    with dask.config.set({"fairaa.span-bytes": 4000 if form == "symmetric" else 1000}):
        assert_array_equal(values(as_data(read_mtx(path))), X)


def test_the_copy_lasts_as_long_as_what_reads_it(tmp_path):
    folder, work = write_10x(tmp_path / "10x", 2), tmp_path / "work"
    model = AA(2, n_init=1, random_state=0).fit(read_mtx(folder))
    S = model.transform(read_mtx(folder, work_dir=work))
    gc.collect()
    assert_allclose(S, model.coefficients_, atol=1e-6)
    del S
    gc.collect()
    assert not list(work.iterdir())


def test_the_commands_remember_the_feature_type(fairaa, tmp_path):
    folder = write_10x(tmp_path / "10x", zipped=True)
    fairaa(
        "fit 10x -k 2 --sensitive gem_well --equalize means --out r.zarr",
        "--var",
        "Antibody Capture",
    )
    model = load("r.zarr")
    assert list(model.feature_names_in_) == ["CD3D-1", "CD19"]
    fairaa("transform r.zarr 10x/matrix.mtx.gz --out s.zarr")
    with pytest.warns(DataWarning, match="Only Gene Expression"):
        found = describe(model, read_mtx(folder))["correlation"][0]
    assert_allclose(found, np.corrcoef(model.coefficients_[:, 0], COUNTS[:, :4].T)[0, 1:])


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("matrix.mtx", lambda lines: lines[:-1], "cut short"),
        ("matrix.mtx", lambda lines: [*lines, lines[-1]], "more entries"),
        ("matrix.mtx", lambda lines: [*lines[:-1], "7 1 1"], "out of bounds"),
        ("barcodes.tsv", lambda lines: ["barcode", *lines], "6 features and 41 barcodes"),
        ("other.mtx", lambda _: [], "holds 2 .mtx files"),
    ],
)
def test_a_damaged_folder_is_refused(name, change, cause, tmp_path):
    (path := write_10x(tmp_path, 2) / name).touch()
    path.write_text("\n".join(change(path.read_text().splitlines())) + "\n")
    with pytest.raises(FairAAError, match=cause):
        as_data(read_mtx(tmp_path))
