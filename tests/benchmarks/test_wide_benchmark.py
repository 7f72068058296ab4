import pytest


@pytest.mark.slow
def test_small_form(tmp_path, capsys):
    pytest.importorskip("anndata")
    from benchmarks import wide

    status = wide.main(["--small", "--dir", str(tmp_path)])
    table = capsys.readouterr().out
    assert status == 0, table
    assert table.count("| met |") == 8, table
