import json
import sys
from pathlib import Path

from agentenkit.mcp import MCPServer
from agentenkit.testing import ScriptedModel, call
from tests.support.engine import agent_with, results
from tests.support.processes import Server, free_port

SCRIPT = Path(__file__).with_name("server.py")
# "old" is Streamable HTTP with a handshake and a session, as before the protocol's version of 2026.
PATHS = {"http": "/mcp", "old": "/old", "sse": "/sse", "ws": "/ws"}


class SampleServer(Server):
    def __init__(self, directory):
        port, self.journal = free_port(), directory / "journal"
        self.journal.touch()
        super().__init__([sys.executable, SCRIPT, self.journal, port], directory / "server.log", port)

    def toolset(self, kind="http", **options):
        """`kind` is a transport, or a path."""
        options = {"name": "shop", "approval": False, "connect_timeout": 60} | options
        if kind == "stdio":
            return MCPServer(command=[sys.executable, SCRIPT, self.journal], **options)
        url = f"{'ws' if kind in ('ws', '/moved') else 'http'}://127.0.0.1:{self.port}{PATHS.get(kind, kind)}"
        return MCPServer(url=url, sse=kind == "sse", **options)

    def asked(self, what):
        """For each such request, its user."""
        return [user for name, user in map(json.loads, self.journal.read_text().splitlines()) if name == what]


def use(toolset, name, user=None, **arguments):
    """What the model is told of one call."""
    with ScriptedModel(call(f"{toolset.name}__{name}", **arguments), "Done") as model:
        agent_with(toolset).run("Go", user=user)
    return results(model.requests[1])[0]


def offered(*tools, user=None):
    with ScriptedModel("Hello") as model:
        assert agent_with(*tools).run("Go", user=user).text == "Hello"
    return {tool.name: tool for tool in model.requests[0].tools}
