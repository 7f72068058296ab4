import shlex

import pytest
from click.testing import CliRunner

from fairaa_dask.cli import main
from fairaa_dask.report import pictures


@pytest.fixture(autouse=True)
def _undrawn(monkeypatch):
    """A page's pictures take most of its time, and the report's own tests draw them."""
    monkeypatch.setattr(pictures, "_image", lambda draw, width: "data:,")


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run a command line in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
