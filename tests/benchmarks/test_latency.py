import pytest


@pytest.mark.slow
def test_small_form(tmp_path, capsys):
    pytest.importorskip("moto")
    from benchmarks import latency

    status = latency.main(["--small", "--dir", str(tmp_path)])
    table = capsys.readouterr().out
    assert status == 0, table
    assert "| GET of a chunk of X |" in table
