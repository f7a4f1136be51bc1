"""For tests that drive the engine in the pytest process."""

import uuid
from concurrent.futures import ThreadPoolExecutor

from django.db import connections

from agentenkit import Agent
from agentenkit.llm.types import Result
from agentenkit.models import Counter, Message
from agentenkit.parts import Text


def agent_with(*tools, base=Agent, **attributes):
    """A new agent, open to users."""
    return type("Sample", (base,), {"name": f"a{uuid.uuid4().hex[:8]}", "access": "users", "tools": tools} | attributes)


def results(request):
    """The tool results that a model was sent."""
    return [part for turn in request.turns for part in turn.parts if isinstance(part, Result)]


def said(request):
    return [(turn.role, part.text) for turn in request.turns for part in turn.parts if isinstance(part, Text)]


def transcript(thread):
    shown = Message.objects.filter(thread=thread, superseded=False, parent_call=None).order_by("seq")
    return [(message.role, message.text) for message in shown if message.text]


def counted():
    """The sum of all counters. On PostgreSQL a site's budget has several."""
    return sum(Counter.objects.values_list("used", flat=True))


def in_thread(function, *args, **kwargs):
    """Gives a future. The thread has its own connection, so the test needs `transaction=True`."""

    def work():
        try:
            return function(*args, **kwargs)
        finally:
            connections.close_all()

    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future
