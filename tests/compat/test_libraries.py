"""Each test fails if a library changes something that `agentenkit.compat` relies on.

The size limits in `compat/mcp.py` and `compat/httpx2.py` are tested in `tests/mcp/test_limits.py`.
"""

import asyncio
import threading
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from typing import get_args

import openai
import pytest
from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from autobahn.twisted.websocket import WebSocketServerProtocol
from celery import Celery
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from pydantic_ai import _special_tokens

from agentenkit.compat import asgiref, celery, daphne, provider_sdks, pydantic_ai
from agentenkit.compat.django import wrap_connect_and_close
from agentenkit.llm import providers
from agentenkit.llm.types import ToolSpec
from agentenkit.models import Thread
from tests.llm.conftest import provider  # noqa: F401
from tests.llm.streams import ANTHROPIC, APIS, CHAT, RESPONSES
from tests.support.engine import in_thread


def threads_around_release():
    async def request():
        async with ThreadSensitiveContext():
            before = await sync_to_async(threading.current_thread)()
            asgiref.release_request_thread()
            return before, await sync_to_async(threading.current_thread)()

    return asyncio.run(request())


def test_a_requests_thread_is_released():
    before, after = threads_around_release()
    assert before is not after


def test_the_thread_is_kept_if_asgiref_has_changed(monkeypatch):
    monkeypatch.setattr(
        asgiref, "SyncToAsync", SimpleNamespace(thread_sensitive_context=SyncToAsync.thread_sensitive_context)
    )
    before, after = threads_around_release()
    assert before is after


def test_sending_on_a_closed_socket_raises_the_disconnect_error():
    socket = WebSocketServerProtocol()
    socket.state = socket.STATE_CLOSING
    with pytest.raises(daphne.disconnect_error()):
        socket.sendMessage(b"late")


@pytest.fixture
def app():
    with Celery("host", broker="memory://localhost/", set_as_current=False, fixups=[]) as app:
        yield app


@pytest.mark.parametrize(("pool", "forks"), [("prefork", True), ("threads", False), (celery.DaemonPool, False)])
def test_a_celery_worker_tells_its_pool_and_queues(app, pool, forks):
    app.conf.task_routes = {"report": {"queue": "slow"}}
    worker = app.WorkController(pool_cls=pool, queues=["slow", "fast"])
    celery.check_worker(worker)
    assert (celery.is_prefork(worker), celery.consumed_queues(worker)) == (forks, {"slow", "fast"})
    assert celery.routed_queue(app, "report") == "slow"


def test_a_worker_exits_if_celery_has_changed(app, monkeypatch):
    worker = app.WorkController(pool_cls="solo")
    monkeypatch.delattr(type(worker.consumer), "call_soon")
    with pytest.raises(SystemExit, match="call_soon"):
        celery.check_worker(worker)


def test_the_daemon_pool_runs_a_task_with_its_app(app):
    seen, done = [], threading.Event()

    def task():
        from celery import current_app

        seen.extend([threading.current_thread().daemon, current_app.main])

    celery.DaemonPool(1, app=app).apply_async(task, callback=lambda result: done.set(), accept_callback=None)
    assert done.wait(30)
    assert seen == [True, "host"]


def test_pydantic_ai_still_has_these_model_classes_and_characters(provider):  # noqa: F811
    names = (CHAT, RESPONSES, ANTHROPIC, "groq:llama-3.3-70b-versatile")
    models = [providers.model_for(provider.request(name).model) for name in names]
    classes = get_args(pydantic_ai.ModelClass)
    assert [[name for name in classes if pydantic_ai.is_a(model, name)] for model in models] == [[c] for c in classes]
    assert set(pydantic_ai.INVISIBLE_CHARACTERS) == _special_tokens._ZERO_WIDTH_CHARACTERS


@pytest.mark.parametrize("name", [CHAT, RESPONSES, ANTHROPIC])
def test_the_wrapped_create_is_given_the_conversation_and_tools_as_plain_lists(provider, monkeypatch, name):  # noqa: F811
    answers, is_plain = [], provider_sdks._is_plain_list
    tools = [ToolSpec("weather", "Now.", {"type": "object", "properties": {"city": {"type": "string"}}})]
    monkeypatch.setattr(provider_sdks, "_is_plain_list", lambda value: answers.append(is_plain(value)) or answers[-1])
    provider.ask(name, APIS[name](), tools=tools)
    assert answers == [True, True]


def test_a_client_that_would_send_the_sites_headers_with_a_tenants_key_is_refused(monkeypatch):
    monkeypatch.setattr(openai.AsyncOpenAI, "responses", property(openai.AsyncOpenAI.responses.func))
    provider_sdks.configure_client(openai.AsyncOpenAI(api_key="tenant"), own_key=True)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: of-the-site")
    with pytest.raises(ImproperlyConfigured, match="OPENAI_CUSTOM_HEADERS"):
        provider_sdks.configure_client(openai.AsyncOpenAI(api_key="tenant"), own_key=True)


@pytest.mark.django_db(transaction=True)
def test_django_connects_and_closes_through_the_methods_that_we_wrap():
    seen = []

    def query():
        database = connections["default"]
        with wrap_connect_and_close(database, *(partial(noting, name) for name in ("connect", "close"))):
            Thread.objects.exists()
            connections.close_all()
        Thread.objects.exists()

    def noting(name):
        seen.append(name)
        return nullcontext()

    in_thread(query).result()
    assert seen == ["connect", "close"]
