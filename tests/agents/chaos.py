"""An agent that changes records, hands over and delivers, for the chaos test."""

from agentenkit import HandOver, tool
from agentenkit.contrib.records import ModelAccess, Records
from tests.agents.faults import TOOLS, SavesOutput, Trace
from tests.testapp.models import Effect


class Entries(ModelAccess):
    model = Effect
    fields = writable = ["name", "key"]
    allow = ["add", "change", "delete"]

    def get_queryset(self, ctx):
        return Effect.objects.filter(name="record")


@tool(idempotent=True)
def ask_for_person() -> HandOver:
    return HandOver("Wants a person")


class Front(SavesOutput):
    name = "chaos_front"
    access = "users"
    tools = [*TOOLS, ask_for_person, Records(Entries)]

    def deliver(self, ctx, entry):
        if entry.kind == "text":
            Trace(f"delivered-{ctx.thread.pk}").add(key=ctx.idempotency_key, message=str(entry.message.pk))
