"""Tools and hooks that keep a database connection for as long as a test holds them."""

import time

from django.db import connection

from agentenkit import Agent, RunContext, tool
from tests.agents.faults import Trace
from tests.testapp.models import Effect


def query_and_wait(label: str, query_again: bool = False) -> str:
    Effect.objects.exists()
    (trace := Trace(label)).add()
    while trace.gate.exists():
        time.sleep(0.1)
    if query_again:
        Effect.objects.exists()
    return "done"


@tool(atomic=True, timeout=1)
def long_query(label: str) -> None:
    Effect.objects.create(name=label)
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_sleep(120)")


class Helper(Agent):
    name = "fair_helper"
    tools = [tool(query_and_wait, name="slow", timeout=120)]


class Clerk(Agent):
    name = "fair_clerk"
    access = "users"
    tools = [*Helper.tools, tool(query_and_wait, name="hung", timeout=1), long_query, Helper]


class SlowHook(Agent):
    name = "fair_slow_hook"
    access = "users"

    def get_instructions(self, ctx: RunContext) -> str:
        return query_and_wait(ctx.thread.title)
