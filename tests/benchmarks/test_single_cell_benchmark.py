import pytest


@pytest.mark.slow
def test_small_form(tmp_path, capsys):
    pytest.importorskip("anndata")
    from benchmarks import single_cell

    status = single_cell.main(["--small", "--dir", str(tmp_path)])
    table = capsys.readouterr().out
    assert status == 0, table
    assert table.count("| met |") == 2, table
