import pytest

from benchmarks import checkpoints


@pytest.mark.slow
def test_small_form(tmp_path, capsys):
    status = checkpoints.main(["--small", "--rows", "20000", "--dir", str(tmp_path)])
    table = capsys.readouterr().out
    assert status == 0, table
    assert table.count("| met |") == 1, table
