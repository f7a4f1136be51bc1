"""The tests' side of `mock_model.py`, whose docstring lists what a step may hold."""

import json
import sys
import uuid
from pathlib import Path

import requests

from tests.support.processes import Server, free_port


def script(*steps):
    """A prompt that scripts the model's answers. A string is a step of text. No two prompts are equal."""
    steps = [{"text": step} if isinstance(step, str) else step for step in steps]
    return f"@mock {json.dumps(steps)} {uuid.uuid4().hex[:8]}"


def call(name, /, **args):
    """A step that calls one tool."""
    return {"calls": [{"name": name, "args": args}]}


def mock_settings(url):
    return {"MODELS": {"default": {"MODEL": "openai-chat:mock", "BASE_URL": url, "API_KEY": "mock-key"}}}


class MockModel(Server):
    def __init__(self, directory):
        port = free_port()
        # -P keeps this folder's modules from shadowing the standard library's.
        command = [sys.executable, "-P", Path(__file__).with_name("mock_model.py"), port]
        super().__init__(command, directory / "mock_model.log", port)
        self.url = f"http://127.0.0.1:{port}/v1"

    def requests(self, match=""):
        """The requests whose script message holds `match`, each with its `body`, `step` and `end`."""
        # The tail tells prompts apart, and a whole one may not fit in a URL.
        found = requests.get(f"http://127.0.0.1:{self.port}/requests", {"match": match[-200:]}, timeout=30).json()
        return [request for request in found if match in request["script"]]
