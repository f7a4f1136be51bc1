"""Ways to call a served agent."""

import json
import subprocess
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
from django.contrib.auth import get_user_model
from django.test import Client as DjangoClient
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from agentenkit import testing
from agentenkit.models import Run
from tests.support.processes import program

TOKENS = f"{__name__}.user_by_token"
NEW, OLD = "2026-07-28", "2025-11-25"
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
URLS = {"elicitation": {"url": {}}}


def user_by_token(request):
    """The token is the user's name."""
    name = request.headers.get("Authorization", "").removeprefix("Bearer ")
    return get_user_model().objects.filter(username=name).first()


def request_for(user, method, params, *, capabilities=None, revision=NEW):
    """The body and the headers."""
    headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": revision}
    if user is not None:
        headers["Authorization"] = f"Bearer {user.username}"
    if revision == NEW:
        envelope = {"protocolVersion": NEW, "clientCapabilities": capabilities or {}}
        meta = params.get("_meta", {}) | {f"io.modelcontextprotocol/{name}": value for name, value in envelope.items()}
        params, headers["Mcp-Method"] = params | {"_meta": meta}, method
        if name := params.get("name") or params.get("taskId"):
            headers["Mcp-Name"] = name
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers


class Local:
    """A client of the pytest process, where no worker runs. Set MCP_WAIT_SECONDS to 0."""

    def __init__(self, user, agent="served", *, headers=None, **options):
        self.user, self.url, self.options, self.headers = user, f"/mcp/{agent}/", options, headers or {}

    def post(self, method, headers=None, **params):
        body, own = request_for(self.user, method, params, **self.options)
        headers = own | self.headers | (headers or {})
        return DjangoClient().post(self.url, body, content_type="application/json", headers=headers)

    def request(self, method, **params):
        """The result or the error."""
        response = self.post(method, **params).json()
        return response.get("result") or response["error"]

    def tools(self):
        return {tool["name"]: tool for tool in self.request("tools/list")["tools"]}

    def start(self, name, /, **arguments):
        return self.request("tools/call", name=name, arguments=arguments)

    def finish(self, result):
        """Do a worker's work on the run of a result, and check it."""
        run = testing.finish(run_of(result))
        return self.start("check", id=str(run.pk))

    def call(self, name, /, **arguments):
        return self.finish(self.start(name, **arguments))


def run_of(result):
    return Run.objects.get(pk=result.get("taskId") or result["_meta"]["agentenkit/id"])


def text_of(result):
    return result["content"][0]["text"]


@asynccontextmanager
async def connected(url, user, hooks=(), **options):
    """The official Python client."""
    headers, events = {"Authorization": f"Bearer {user.username}"}, {"request": list(hooks)}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False, event_hooks=events) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


class TypeScript:
    """The official TypeScript client. client.mjs says what it reads and writes."""

    def __init__(self, process):
        self.process = process

    def read(self):
        return json.loads(self.process.stdout.readline())

    def send(self, value):
        print(json.dumps(value), file=self.process.stdin, flush=True)
        return self.read()

    def call(self, name, /, **arguments):
        return self.send({"name": name, "arguments": arguments})


@contextmanager
def typescript(**options):
    command = [program("node", package="nodejs"), Path(__file__).with_name("client.mjs"), json.dumps(options)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            yield TypeScript(process)
        finally:
            process.kill()
