"""A tool with a preview, which sets the value of the `Effect` named "stock"."""

from agentenkit import Preview, ToolError, actions, testing, tool
from tests.support.engine import agent_with
from tests.testapp.models import Effect

MANAGER = "testapp.approve_refund"


def stock():
    return Effect.objects.get(name="stock").value


def describe(ctx, to):
    if (now := Effect.objects.select_for_update().get(name="stock").value) == to:
        raise ToolError(f"It is {to} already.")
    return Preview("Set the stock", [("Stock", now, to)], url="/stock/")


def setter(*, approval=True, preview=describe, **options):
    def set_stock(to: int):
        Effect.objects.filter(name="stock").update(value=to)
        return "Set"

    return tool(set_stock, approval=approval, preview=preview, **options)


def start(user, **options):
    return testing.finish(actions.send(user, "Go", agent=agent_with(setter(**options)).name))
