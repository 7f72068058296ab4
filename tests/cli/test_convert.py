import json

import xarray as xr
from click.testing import CliRunner

from fairaa_dask.cli.commands.convert import convert


def run(tmp_path, content, *options):
    (tmp_path / "t.csv").write_text(content)
    arguments = [str(tmp_path / "t.csv"), "--out", str(tmp_path / "t.zarr"), *options]
    return CliRunner().invoke(convert, arguments, catch_exceptions=False)


def test_summary_goes_to_stdout_and_warnings_to_stderr(tmp_path):
    result = run(tmp_path, "pweight,a,sex,note\n1,5,f,x\n2,4,m,y\n", "--sensitive", "sex")
    assert "Sensitive: 'sex', 2 groups: 'f', 'm'." in result.stdout
    assert "Left out 'note': text" in result.stdout
    assert "Warning: 'pweight' is a feature, but its name" in result.stderr


def test_lists_markers_and_separators(tmp_path):
    result = run(
        tmp_path,
        "1,5\t9\tf\tx\n-99,9\t2\tm\tx\n3\t?\tm\ty\n4\t5\tm\ty\n",
        *("--names", '"h, cm", b,sex', "--names", "town", "--sep", "tab", "--decimal", ","),
        *("--na", "-99,9", "--na", "?,none", "--missing", "drop", "--json"),
        *("--sensitive", "sex", "--sensitive", "town"),
    )
    summary = json.loads(result.stdout)
    assert (summary["features"], summary["sensitive"]) == (["h, cm", "b"], ["sex", "town"])
    assert xr.open_zarr(tmp_path / "t.zarr").X.values.tolist() == [[1.5, 9], [4, 5]]
