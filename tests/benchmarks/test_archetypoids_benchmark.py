import pytest

from benchmarks import archetypoids, datasets


@pytest.mark.slow
def test_small_form(tmp_path, capsys):
    status = archetypoids.main(["--small", "--dir", str(tmp_path)])
    table = capsys.readouterr().out
    assert status == 0, table
    assert table.count("| met |") == datasets.has_real_data(), table
    assert table.count("AA, archetypoids") == 2, table
