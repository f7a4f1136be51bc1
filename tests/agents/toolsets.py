import os
import sys
from pathlib import Path

from agentenkit import Agent
from agentenkit.mcp import MCPServer
from agentenkit.memory import Memories

SERVER = Path(__file__).parents[1] / "mcp/server.py"


class Connected(Agent):
    name = "connected"
    access = "users"
    tools = [MCPServer(name="shop", command=[sys.executable, SERVER, os.devnull], connect_timeout=60), Memories()]
