"""`fairaa demo` shows what hiding gains and costs."""

from unittest.mock import patch

from tests.cli.test_fit import run


def test_the_demo_compares_plain_and_fair_after_a_run_that_was_stopped(tmp_path):
    with patch("fairaa_dask.fit.fit", side_effect=KeyboardInterrupt):
        assert run("demo", "--rows", 3000, "--keep", tmp_path).exit_code == 1
    assert (tmp_path / "data.zarr").exists()
    text = run("demo", "--rows", 3000, "--keep", tmp_path).stdout
    rows = {line.split("  ")[0].strip(): line.split()[-4:] for line in text.splitlines()}
    plain, means, fair, bounded = map(float, rows["group gap"])
    assert bounded < 0.01
    assert "on new rows" in " ".join(text.split())
    assert plain > 0.1
    assert means <= 1e-5
    assert fair < 0.02
    read_back = [float(each.rstrip("%")) for each in rows["group read back"]]
    assert read_back[1] > 65 > 57 > read_back[2]
    assert {"sprint", "explained variance"} <= set(rows)
