"""Ways to call a served agent."""

import asyncio
from contextlib import asynccontextmanager

import httpx2
from django.contrib.auth import get_user_model
from django.test import Client as DjangoClient
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from agentenkit import testing
from agentenkit.models import Run

TOKENS = f"{__name__}.user_by_token"
NEW, OLD = "2026-07-28", "2025-11-25"
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
URLS = {"elicitation": {"url": {}}}


def user_by_token(request):
    """The token is the user's name. The conformance suite cannot send a header, so it has it in the address."""
    name = request.headers.get("Authorization", "").removeprefix("Bearer ") or request.GET.get("token")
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

    def __init__(self, user, agent="served", *, query="", **options):
        self.user, self.url, self.options = user, f"/mcp/{agent}/{query}", options

    def post(self, method, headers=None, **params):
        body, own = request_for(self.user, method, params, **self.options)
        return DjangoClient().post(self.url, body, content_type="application/json", headers=own | (headers or {}))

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


def call_once(url, user, name, arguments, **options):
    async def call():
        async with connected(url, user, **options) as client:
            return await client.call_tool(name, arguments)

    return asyncio.run(call())
