import pytest

from agentenkit.mcp.pool import close_all
from tests.mcp.servers import SampleServer


@pytest.fixture(autouse=True)
def _fresh_connections():
    yield
    close_all()


@pytest.fixture(scope="session")
def _sample_server(tmp_path_factory):
    with SampleServer(tmp_path_factory.mktemp("mcp")) as server:
        yield server


@pytest.fixture
def server(_sample_server):
    """A test may kill it."""
    if not _sample_server.alive:
        _sample_server.start()
    _sample_server.journal.write_text("")
    return _sample_server
