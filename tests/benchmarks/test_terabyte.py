import pytest

from benchmarks import terabyte


@pytest.mark.slow
def test_small_form(tmp_path, capsys):
    status = terabyte.main(["--small", "--dir", str(tmp_path)])
    table = capsys.readouterr().out
    assert status == 0, table
    assert "| writing S |" in table
