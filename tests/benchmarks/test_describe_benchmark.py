import pytest


@pytest.mark.slow
def test_small_form(tmp_path, capsys):
    pytest.importorskip("anndata")
    from benchmarks import describe

    status = describe.main(["--small", "--dir", str(tmp_path)])
    table = capsys.readouterr().out
    assert status == 0, table
    assert "| 8 of 8 | met |" in table
