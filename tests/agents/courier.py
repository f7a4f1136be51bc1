"""The agent behind the test of deliveries on real workers."""

from agentenkit import Agent
from tests.support.waiting import eventually
from tests.testapp.models import Effect


class Courier(Agent):
    name = "courier"
    access = "users"

    def deliver(self, ctx, entry):
        """Records each call, and returns once the test has added a gate for the thread."""
        Effect.objects.create(name=f"delivered {entry.text}", key=ctx.idempotency_key)
        eventually(Effect.objects.filter(name="gate", key=str(ctx.thread.pk)).exists)
