"""Where the commands write, and what they refuse before they read any data."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from fairaa_dask import AA, load
from fairaa_dask.cli import main
from tests.oracles import mixture

X, z = mixture(120)
FRAME = pd.DataFrame(X, columns=list("abcde"))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    (folder / "tables").mkdir()
    FRAME.assign(key=[f"p{n}" for n in range(120)]).to_csv(folder / "tables/t.csv", index=False)
    AA(2, random_state=0).fit(FRAME).save(folder / "r.zarr")
    xr.Dataset({"X": (("row", "column"), X)}).to_zarr(folder / "d.zarr", consolidated=False)
    return folder


@pytest.fixture(autouse=True)
def files(originals, tmp_path):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    (tmp_path / "link").symlink_to("d.zarr")


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit r.zarr --var coefficients -k 2 --out r.zarr", "r.zarr is the input"),
        ("fit r.zarr/coefficients -k 2 --out r.zarr", "r.zarr holds the input"),
        ("fit d.zarr -k 2 --out d.zarr/r", "lies in the input"),
        ("fit link -k 2 --out tables/../d.zarr/X/r", "lies in the input"),
        ("fit d.zarr -k 2 --out n.zarr --checkpoint link/c", "--checkpoint link/c lies in"),
        ("fit tables/*.csv -k 2 --out n.zarr --checkpoint tables", "holds the input"),
        ("fit memory://b/d -k 2 --out memory://b/d/r/", "lies in the input"),
        ("fit tables -k 2 --out n.zarr --work-dir n.zarr/w", "--work-dir must lie outside"),
        ("sweep d.zarr -k 2 --out d.zarr/s", "lies in the input"),
        ("convert tables/t.csv --out tables", "holds the input"),
        ("transform r.zarr d.zarr --out r.zarr/s", "lies in the input r.zarr"),
        ("transform r.zarr d.zarr --out d.zarr/s", "lies in the input d.zarr"),
        ("transform r.zarr tables/*.csv --out tables/t.csv", "is the input"),
        ("transform r.zarr tables --out tables/s.csv", "would be read as one of its tables"),
        ("export r.zarr --out r.zarr/s.csv", "lies in the input"),
        ("report r.zarr --out r.zarr/zarr.json", "lies in the input"),
    ],
)
def test_no_command_writes_over_its_input(command, line, message):
    before = contents()
    assert message in command(f"{line} --overwrite", status=2).stderr
    assert contents() == before


def test_a_store_may_lie_beside_the_tables_of_a_folder(command):
    command("convert tables --out tables/d.zarr")
    command("convert tables --out tables/d.zarr --overwrite")
    np.testing.assert_array_equal(xr.open_zarr("tables/d.zarr").X, X)


@pytest.mark.parametrize("name", ["s.csv", "s.TSV", "s.csv.gz", "s.parquet"])
def test_transform_writes_a_table_by_its_name(command, name):
    line = f"transform r.zarr tables/t.csv --id key --work-dir work --out {name}"
    command(line)
    sep = "\t" if name == "s.TSV" else ","
    table = pd.read_parquet(name) if name == "s.parquet" else pd.read_csv(name, sep=sep)
    S = load("r.zarr").transform(FRAME)
    np.testing.assert_allclose(table[["archetype_0", "archetype_1"]], S, atol=1e-12)
    assert table["key"].tolist() == [f"p{n}" for n in range(120)]
    assert not list(Path("work").iterdir())
    assert "--overwrite" in command(line, status=2).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit {} -k 2 --out n.csv", "named like a table"),
        ("sweep {} -k 2 --out n.parquet", "named like a table"),
        ("convert {} --out n.tsv.gz", "named like a table"),
        ("transform r.zarr {} --out n.xls", "must end in"),
        ("transform r.zarr {} --out tables/t.csv/n.csv", "not a writable folder"),
        ("fit {} -k 2 --out ''", "--out is empty"),
        (f"fit {{}} -k 2 --out {'n' * 300}", "too long"),
        ("fit {} -k 2 --out n --checkpoint tables --overwrite", "not a checkpoint"),
        ("fit {} -k 2 --out n --checkpoint tables/t.csv/c", "tables/t.csv"),
        ("fit {} -k 0 --out n", "-k must be"),
        ("fit {} -k 2 --out n --tol nan", "tol"),
        ("fit {} -k 2 --out n --seed -1", "--seed must be"),
        ("fit {} -k 2 --out n --kernel rbf --gamma -1", "gamma"),
        ("sweep {} -k 2 --out n --kernel cosine --gamma 1", "gamma"),
        ("fit {} -k 2 --out n --kernel sigmoid", "--kernel must be"),
        ("fit {} -k 2 --out n --kernel rbf --landmarks 0", "--landmarks must be"),
        ("sweep {} -k 2 --out n --sensitive b --fairness 1,-1", "fairness"),
        ("sweep {} -k 2 --out n --memory-limit 1GiB", "--memory-limit"),
    ],
)
def test_a_bad_setting_is_refused_before_the_table_is_read(command, line, message):
    Path("bad.csv").write_text("a,b,c,d,e\n1,2,3,4,5\n1,2,3,4,5\noops,2,3,4,5\n")
    before = contents()
    assert message in command(line.format("bad.csv"), status=2).stderr
    assert contents() == before


def test_a_sweep_says_beforehand_what_would_keep_its_models(command, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("fairaa_dask.evaluation.sweep.movement", stop)
    line = "sweep d.zarr -k 2 --no-significance --out s.zarr"
    assert "--checkpoint DIR" in command(line, status=1).stderr.splitlines()[0]
    assert "--checkpoint DIR" not in command(f"{line} --checkpoint c", status=1).stderr
    monkeypatch.delattr("fairaa_dask.solvers.few_pass.update_S")
    command(f"{line} --checkpoint c --stability 0")
    assert load("s.zarr").model(2).converged_


full_disk = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


@full_disk
@pytest.mark.parametrize(
    "line",
    [
        "fit d.zarr -k 2 --json --out n.zarr",
        "sweep d.zarr -k 2 --stability 0 --no-significance --out n.zarr",
        "transform r.zarr d.zarr --out n.zarr",
        "convert tables --out n.zarr",
        "export r.zarr --out n.csv",
    ],
)
def test_a_summary_that_cannot_be_printed_is_one_message(line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    out = line.split()[-1]
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        with pytest.raises(SystemExit, match="2"):
            main(line.split())
    assert f"standard output: No space left on device. {out} is written" in capsys.readouterr().err
    assert Path(out).exists()


@full_disk
def test_help_that_cannot_be_printed_is_one_message():
    with Path("/dev/full").open("w") as full:
        line = [sys.executable, "-m", "fairaa_dask", "--help"]
        ended = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (2, "Error: [Errno 28] No space left on device\n")
