import dask
import pytest
from click.testing import CliRunner

from fairaa_dask.cli import main
from tests.fit.checkpoints.drivers import BUDGETS, READ_A_BLOCK, before, mixtures, write_store


@pytest.fixture(autouse=True)
def _small_budgets_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set(BUDGETS):
        yield


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("checkpoints") / "data.zarr", *mixtures())


@pytest.fixture(scope="session")
def fairaa():
    """Run the command in this process, and check its exit status."""

    def run(*args, status=0):
        with dask.config.set(BUDGETS):
            result = CliRunner().invoke(main, [*map(str, args)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def blocks_read(monkeypatch):
    """Grows by one for each block of X that this process reads."""
    blocks = []
    before(READ_A_BLOCK, lambda: blocks.append(None), monkeypatch.setattr)
    return blocks
