import pytest

from benchmarks import cliffs


@pytest.mark.slow
def test_small_form(tmp_path, capsys):
    status = cliffs.main(["--small", "--dir", str(tmp_path)])
    table = capsys.readouterr().out
    assert status == 0, table
    assert table.count("| met |") == 4, table
    assert table.count("| not judged |") == 10, table
