"""Tools that leave a trace outside the database, and that a test in any process can hold up."""

import json
import os
import signal
import threading
import time
import uuid
from pathlib import Path

from django.conf import settings
from django.db import OperationalError, connection
from pydantic import BaseModel

from agentenkit import Agent, Network, RunContext, Wait, tool
from tests.testapp.models import Effect

KINDS = ["atomic", "idempotent", "plain"]


class Trace:
    """A file with a line for each start of the tools that were given its label."""

    def __init__(self, label=None, *, held=False):
        self.label = label or uuid.uuid4().hex
        self.path = Path(settings.MEDIA_ROOT) / "traces" / self.label
        self.gate = self.path.with_suffix(".held")
        # While it exists, the next atomic tool meets a transient error after its writes.
        self.stumbles = self.path.with_suffix(".stumbles")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if held:
            self.hold()

    def add(self, **facts):
        with self.path.open("a") as file:
            file.write(json.dumps({"pid": os.getpid(), **facts}) + "\n")

    @property
    def starts(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()] if self.path.exists() else []

    def hold(self):
        self.gate.touch()

    def release(self):
        self.gate.unlink(missing_ok=True)


def traced(kind, *, approval=False, name=None, default=1):
    def work(ctx: RunContext, label: str, amount: int = default, seconds: float = 0) -> str:
        trace = Trace(label)
        if kind == "atomic":
            Effect.objects.create(name="atomic", key=ctx.idempotency_key, value=amount)
            if ctx.subject:
                ctx.subject.value += amount
                ctx.subject.save()
        if ctx.state:
            ctx.state.calls.append(ctx.idempotency_key)
        trace.add(key=ctx.idempotency_key, amount=amount)
        if kind == "atomic" and trace.stumbles.exists():
            trace.stumbles.unlink()
            raise OperationalError("database is locked")
        time.sleep(seconds)
        while trace.gate.exists():
            time.sleep(0.02)
        return "done"

    name = name or (f"approved_{kind}" if approval else kind)
    return tool(work, name=name, approval=approval, timeout=120, **({} if kind == "plain" else {kind: True}))


@tool(idempotent=True)
def kill_worker(label: str) -> str:
    trace = Trace(label)
    trace.add()
    while trace.gate.exists():
        time.sleep(0.02)
    os.kill(os.getpid(), signal.SIGKILL)


@tool(idempotent=True)
def wait_for(key: str) -> Wait:
    return Wait("faults", key=key)


@tool(atomic=True, timeout=120)
def freeze_worker(ctx: RunContext, label: str) -> str:
    """The first time, its process stops once it has its effect written and the thread locked."""

    def freeze(execute, sql, *rest):
        result = execute(sql, *rest)
        if "agentenkit_select_thread" in sql and len(trace.starts) == 1:
            # Sent to the process, the signal may go to another thread, and this one could commit before it stops.
            signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)
        return result

    Effect.objects.create(name="atomic", key=ctx.idempotency_key)
    (trace := Trace(label)).add(key=ctx.idempotency_key, backend=connection.connection.info.backend_pid)
    connection.execute_wrappers.append(freeze)
    return "done"


def release(*, default=1, rule=True):
    """The traced tools, as one release of the site has them."""
    return [traced(kind, approval=approval, default=default) for kind in KINDS for approval in (False, rule)]


TOOLS = release()


class SavesOutput(Agent):
    def on_output(self, ctx, output):
        Effect.objects.create(name="output", key=str(ctx.run.pk))
        ctx.emit("saved", durable=True)
        if ctx.state:
            ctx.state.outputs += 1


class Helper(SavesOutput):
    name = "faults_helper"
    tools = TOOLS


class Clerk(Agent):
    name = "faults_clerk"
    access = "users"
    tools = [*TOOLS, kill_worker, freeze_worker, wait_for, Helper]


class Saver(SavesOutput, Clerk):
    name = "faults_saver"


class Opener(Agent):
    name = "faults_opener"


class Tally(BaseModel):
    routed: list[int] = []
    calls: list[str] = []
    outputs: int = 0


class Desk(SavesOutput, Network):
    """The opener, then the clerk. A routing step or a tool's write that counted twice would show in the state."""

    name = "faults_desk"
    access = "users"
    agents = [Opener, Clerk]
    state_model = Tally

    def route(self, ctx):
        ctx.state.routed.append(ctx.turn_count)
        return [*self.agents, None][ctx.turn_count]


# What the next release of the site will lack.
if os.environ.get("TEST_OLD_RELEASE"):

    class Retired(Agent):
        name = "faults_retired"
        tools = TOOLS

    Desk.agents = [Opener, Retired]

    Clerk.tools = [*Clerk.tools, traced("plain", approval=True, name="retired")]
