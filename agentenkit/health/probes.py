"""Each probe uses one service that runs depend on. It returns what it found, or raises."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils.translation import gettext as _

from agentenkit import bus, db, llm
from agentenkit.conf import ModelConfig, config, is_embedded
from agentenkit.definitions.agents import registry
from agentenkit.llm.types import ModelFailure, Request, ToolSpec, Turn
from agentenkit.models import Worker
from agentenkit.parts import Text
from agentenkit.utils import background
from agentenkit.worker.app import celery_app, queue_name

T = TypeVar("T")

GROUP = "agentenkit.doctor"
TOOL = ToolSpec("check", "Not needed for this answer.", {"type": "object", "properties": {}})


class ProbeFailed(Exception):
    """A failure for which the probe has a specific hint."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.hint = hint


def start(probe: Callable[[], T]) -> Future[T]:
    """Run it on a thread that the caller can stop waiting for, since not every client library has a timeout."""
    future: Future[T] = Future()

    def work() -> None:
        # A pool would wait for half a minute, and then hide the cause.
        db.use_own_connection()
        try:
            future.set_result(probe())
        except Exception as error:
            future.set_exception(error)
        finally:
            db.close_connections()

    background.start_thread("probe", work)
    return future


def unserved_queues() -> set[str]:
    """The agents' queues from which no worker takes runs, stuck ones aside. It reads the database in any mode."""
    workers = list(Worker.alive())
    # An embedded worker takes runs from every queue, and starts when it is needed.
    if is_embedded() and not (workers and all(worker.stuck for worker in workers)):
        return set()
    served = {queue for worker in workers if not worker.stuck for queue in worker.queues}
    return {agent.queue for agent in registry.values()} - served


def try_database() -> str:
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise ProbeFailed(_("Some migrations are not applied."), _("Run: manage.py migrate"))
    return _("%s, fully migrated") % connection.display_name


def try_broker() -> str:
    if is_embedded():
        return _("None is set, so the web process runs the agents")
    with celery_app().connection_for_write() as broker:
        broker.connect()
        # Kombu masks a password even where there is none.
        return re.sub(r"//[^/]*@", "//", broker.as_uri(include_password=False).partition("?")[0])


def try_channel_layer() -> str:
    layer = bus.shared_layer()
    if layer is None:
        return _("In the web process's memory")

    async def echo() -> None:
        channel = await layer.new_channel()
        await layer.group_add(GROUP, channel)
        received = asyncio.ensure_future(layer.receive(channel))
        # A message sent before the subscription is ready is lost, so send until one arrives.
        while not received.done():
            await layer.group_send(GROUP, {"type": "echo"})
            await asyncio.wait([received], timeout=0.2)
        received.result()
        await layer.group_discard(GROUP, channel)

    background.submit(echo()).result()
    return _("%s carried a message") % type(layer).__name__


def try_workers() -> str:
    if stuck := Worker.alive().exclude(stuck="").first():
        message = _("The worker %(name)s is stuck: %(cause)s.") % {"name": stuck, "cause": stuck.get_stuck_display()}
        raise ProbeFailed(message, _("Restart it, and give the network calls in your hooks and tools a timeout."))
    if queues := ",".join(sorted(map(queue_name, unserved_queues()))):
        raise ProbeFailed(
            _("No worker takes runs from: %s.") % queues, _("Run: manage.py agentenkit_worker --queues %s") % queues
        )
    if is_embedded():
        return _("One starts in the web process, with its first request")
    return _("%s alive, and every agent's queue is served") % Worker.alive().count()


def try_model(alias: str, model: ModelConfig) -> str:
    """An alias that no agent names may be for embeddings, which only a call can tell."""
    named = {name for agent in registry.values() for name in (agent.model or "default", *agent.models)}
    if alias in named or model is not config().models.get(alias):
        attempts = [_try_chat]
    elif llm.only_embeds(model):
        attempts = [_try_embedding]
    else:
        attempts = [_try_embedding, _try_chat] if "embed" in f"{alias} {model.name}" else [_try_chat, _try_embedding]
    failures: list[ModelFailure] = []
    for attempt in attempts:
        try:
            attempt(alias, model)
        except ModelFailure as error:
            failures.append(error)
            if error.code not in ("rejected", "unavailable"):
                break
        else:
            return _("%s answered") % model.name
    hints = {
        "credentials": _("Set the provider's key in the environment, or as the model's API_KEY."),
        "quota": _("Add credit to the provider's account."),
        "rate_limited": _("Try again, or ask the provider for a higher limit."),
        "rejected": _("Check the model's name, BASE_URL and OPTIONS."),
    }
    failure = failures[0]
    if failure.code not in hints:
        raise failure
    raise ProbeFailed(str(failure), hints[failure.code]) from failure


def _try_embedding(alias: str, model: ModelConfig) -> None:
    from agentenkit.llm import embedding_calls

    embedding_calls.embed(model, ["OK"], "document", config().stall_seconds)


def _try_chat(alias: str, model: ModelConfig) -> None:
    # Some models answer a plain question, and refuse any request that has tools.
    with_tools = any(agent.tools and alias in (agent.model or "default", *agent.models) for agent in registry.values())
    request = Request(model, "", [Turn("user", [Text("Answer with the one word OK.")])], [TOOL] if with_tools else [])
    background.submit(llm.complete(request, lambda kind, text: None)).result()
