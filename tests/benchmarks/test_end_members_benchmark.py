import pytest

from benchmarks import end_members


@pytest.mark.slow
def test_small_form(tmp_path, capsys):
    status = end_members.main(["--small", "--dir", str(tmp_path)])
    table = capsys.readouterr().out
    assert status == 0, table
    assert table.count("| met |") == len(end_members.PLANTED) + 2, table
