"""Large data are approached by parts of their blocks, and scored by the read that writes S."""

import json

import dask
import numpy as np
import pytest
import zarr
from click.testing import CliRunner

from fairaa_dask import FairAA, load
from fairaa_dask.cli import main
from fairaa_dask.errors import DataChangedError
from fairaa_dask.inputs import zarr_arrays
from fairaa_dask.passes.reader import PARTS, Reader
from fairaa_dask.solvers import few_pass, problem

pytestmark = pytest.mark.usefixtures("few_trees")
N, BLOCK = 128_000, 2_000


@pytest.fixture(autouse=True)
def small_data_count_as_large(monkeypatch):
    monkeypatch.setattr(problem, "_LARGE_ENTRIES", 0)
    monkeypatch.setattr("fairaa_dask.fit.mixing.hiding._GROUP_ROWS", 500)
    with dask.config.set({"fairaa.span-bytes": BLOCK * 6 * 8, "fairaa.sample-rows": 2_000}):
        yield


def stored(path, *, in_order=False):
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=N)
    S = np.where(z[:, None], rng.dirichlet([1, 0.5, 0.5], N), rng.dirichlet([0.5, 0.5, 1], N))
    X = S @ rng.normal(size=(3, 6)) + 0.2 * rng.normal(size=(N, 6))
    order = np.arange(N)
    if in_order:  # the blocks of the first part get the rows with the lowest values
        order[np.argsort((order // BLOCK - 8) % 16, kind="stable")] = X[:, 0].argsort()
    root = zarr.create_group(path)
    root.create_array("X", data=X[order], chunks=(BLOCK, 6))
    root.create_array("group", data=z[order], chunks=(BLOCK,))
    return root


def test_no_block_is_in_two_parts():
    blocks = [i for part in PARTS for i in range(1000)[part]]
    assert len(set(blocks)) == len(blocks)


def test_the_command_counts_its_reads_and_states_the_figures_of_the_stored_S(tmp_path, monkeypatch):
    root, rows, read_rows = stored(tmp_path / "data.zarr"), [], zarr_arrays.read_rows

    def counted(array, start, stop, size):
        rows.append((stop - start) * (array.basename == "X"))
        return read_rows(array, start, stop, size)

    monkeypatch.setattr(zarr_arrays, "read_rows", counted)
    out, options = tmp_path / "result.zarr", "-k 3 --sensitive group --seed 0 --json --no-audit"
    run = CliRunner().invoke(
        main, ["fit", str(tmp_path / "data.zarr"), *options.split(), "--out", str(out)]
    )
    assert run.exit_code == 0, run.output
    said, model = json.loads(run.stdout), load(out)
    assert said["n_passes"] < sum(rows) / N < said["n_passes"] + 1

    X, z, S = root["X"][...], root["group"][...], np.asarray(model.coefficients_)
    rss = np.square(X - S @ model.archetypes_).sum()
    assert said["rss"] == model.rss_ == pytest.approx(rss, rel=1e-9)
    gap = max(np.abs(S[z == g].mean(axis=0) - S.mean(axis=0)).max() for g in (0, 1))
    assert model.group_gap_ == pytest.approx(gap, abs=1e-9)
    np.testing.assert_allclose(zarr.open_array(out / "usage")[...], S.mean(axis=0))


@pytest.mark.parametrize("in_order", [False, True])
def test_parts_lead_where_whole_passes_do(in_order, tmp_path, monkeypatch):
    root, trusts, trust = stored(tmp_path / "data.zarr", in_order=in_order), [], few_pass._trust
    monkeypatch.setattr(few_pass, "_trust", lambda *a: trusts.append(trust(*a)) or trusts[-1])
    X, z = root["X"], root["group"]
    found = FairAA(3, n_init=1, random_state=0).fit(X, sensitive_features=z)
    assert len(trusts) == len(PARTS)
    assert (trusts[0][0] < 0.5) == in_order
    thorough = FairAA(3, equalize="means", tol=1e-8, n_init=1, random_state=0)
    thorough.fit(X, sensitive_features=z)
    held = FairAA(archetypes=found.archetypes_, equalize="means").fit(X, sensitive_features=z)
    assert found.converged_
    assert held.rss_ < 1.001 * thorough.rss_


def test_a_fit_that_stops_between_parts_resumes_to_the_same_bits(tmp_path, monkeypatch):
    root, scan, parts = stored(tmp_path / "data.zarr"), Reader.scan, []

    def fit(**options):
        model = FairAA(3, n_init=1, random_state=0, **options)
        return model.fit(root["X"], sensitive_features=root["group"])

    def stopping_once(reader, scans, stage, title, *part):
        parts.extend(each for each in part if each in PARTS)
        if parts == list(PARTS[:3]):
            raise KeyboardInterrupt
        return scan(reader, scans, stage, title, *part)

    whole = fit()
    monkeypatch.setattr(Reader, "scan", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=tmp_path / "checkpoint")
    resumed = fit(checkpoint=tmp_path / "checkpoint")
    assert parts[3:] == list(PARTS[2:])
    assert (resumed.n_passes_, resumed.rss_) == (whole.n_passes_, whole.rss_)
    np.testing.assert_array_equal(resumed.archetypes_, whole.archetypes_)


def test_a_part_notices_changed_data(tmp_path, monkeypatch):
    root, start = stored(tmp_path / "data.zarr"), few_pass.start

    def changing(problem):
        root["X"][8 * BLOCK, 0] += 1
        return start(problem)

    monkeypatch.setattr(few_pass, "start", changing)
    monkeypatch.delattr(few_pass, "update_S")
    with pytest.raises(DataChangedError, match="rows 16,000 to 17,999"):
        FairAA(3, n_init=1).fit(root["X"], sensitive_features=root["group"])
