import pytest

from tests.mcp.serving.clients import TOKENS, Local


@pytest.fixture
def local(user, configure):
    configure(AUTHENTICATE=TOKENS, MCP_WAIT_SECONDS=0)
    return Local(user)
