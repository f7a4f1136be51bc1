"""The support desk, and the staff's assistant in the admin."""

from decimal import Decimal
from typing import Annotated, Any

from django.conf import settings
from django.contrib import admin
from django.db.models import QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from pydantic import BaseModel, Field

from agentenkit import Agent, HandOver, Network, Preview, RunContext, ToolError, Wait, tool
from agentenkit.contrib.knowledge import Knowledge
from agentenkit.contrib.records import Records
from project import environment
from project.shop.models import Article, Order, Question

MANAGER = "shop.approve_refund"
# Once an order's refunds add up to this, a manager must approve.
THRESHOLD = Decimal(100)
DEVELOPER_REPLIED = "developer-replied"


def orders_of(ctx: RunContext) -> QuerySet[Order]:
    """A model may name any order, so every tool starts from those of the person in the chat."""
    return Order.objects.filter(customer_id=ctx.user.pk if ctx.user else None)


def pick(orders: QuerySet[Order], number: int) -> Order:
    if order := orders.filter(number=number).first():
        return order
    raise ToolError(_("You have no order %(number)s.") % {"number": number})


def describe(order: Order) -> dict[str, Any]:
    fields = ["number", "item", "status", "placed_on", "arrives_on", "total", "refundable"]
    return {field: getattr(order, field) for field in fields}


def needs_manager(order: Order, amount: Decimal) -> bool:
    if amount > order.refundable:
        message = _("Only $%(left)s of order %(number)s can still be refunded.")
        raise ToolError(message % {"left": order.refundable, "number": order.number})
    return order.refunded + amount >= THRESHOLD


def who_approves(ctx: RunContext, number: int, amount: Decimal, **others: object) -> bool | str:
    # A ToolError refuses the call, so nobody is asked to approve a refund that cannot be paid.
    return MANAGER if needs_manager(pick(orders_of(ctx), number), amount) else True


def preview_refund(ctx: RunContext, number: int, amount: Decimal, reason: str) -> Preview:
    # The lock holds until the refund is paid, so the approver has seen every earlier refund.
    order = pick(orders_of(ctx).select_for_update(), number)
    rows: list[tuple[str, str | None, str]] = [
        (_("Refunded so far"), f"${order.refunded:.2f}", f"${order.refunded + amount:.2f}"),
        (_("Left to refund"), f"${order.refundable:.2f}", f"${order.refundable - amount:.2f}"),
    ]
    if reason:
        rows.append((_("Reason"), None, reason))
    title = _("Refund $%(amount).2f of order %(number)s") % {"amount": amount, "number": number}
    return Preview(title, rows=rows, url=order.get_absolute_url())


@tool(idempotent=True, label=gettext_lazy("Your orders"))
def list_orders(ctx: RunContext) -> list[dict[str, Any]]:
    """List the customer's orders, newest first."""
    return [describe(order) for order in orders_of(ctx).prefetch_related("refunds")]


@tool(idempotent=True, label=gettext_lazy("Order look-up"))
def find_order(ctx: RunContext, number: int) -> dict[str, Any]:
    """Look up one of the customer's orders."""
    return describe(pick(orders_of(ctx), number))


@tool(
    atomic=True,
    permission="shop.request_refund",
    approval=who_approves,
    preview=preview_refund,
    label=gettext_lazy("Refund"),
)
def refund(
    ctx: RunContext,
    number: int,
    amount: Annotated[Decimal, Field(gt=0, max_digits=8, decimal_places=2)],
    reason: Annotated[str, Field(max_length=200)] = "",
) -> dict[str, Any]:
    """Refund all or part of an order. The customer or a manager is asked to approve first.

    Args:
        number: The order's number.
        amount: In dollars.
        reason: Why, in a few words.
    """
    order = pick(orders_of(ctx).select_for_update(), number)
    # Checked again under the lock: other refunds may have been paid while this one waited.
    if needs_manager(order, amount) and not ctx.approved_by.has_perm(MANAGER):
        raise ToolError(_("With the refunds paid since, this one needs a manager. Ask for it again."))
    order.refunds.create(amount=amount, reason=reason, approved_by=ctx.approved_by)
    # Durable, so that a page which is reconnecting hears of it too.
    ctx.emit("order-changed", number, durable=True)
    return {"number": number, "paid": f"{amount:.2f}"}


class Desk(BaseModel):
    draft: str = Field(default="", max_length=2000)


@tool(idempotent=True, label=gettext_lazy("Reading the draft"))
def read_draft(ctx: RunContext) -> dict[str, str]:
    """Read the draft as it is now. The customer may have edited it."""
    return {"draft": ctx.state.draft}


@tool(idempotent=True, label=gettext_lazy("Writing the draft"))
def write_draft(ctx: RunContext, text: Annotated[str, Field(max_length=2000)]) -> dict[str, bool]:
    """Replace the draft, such as a review, that the customer sees under the chat and can edit."""
    ctx.state.draft = text
    return {"written": True}


@tool(atomic=True, label=gettext_lazy("Question for a developer"))
def ask_developer(ctx: RunContext, question: str) -> Wait:
    """Ask the shop's developers, and wait for the reply."""
    asked = Question.objects.create(customer=ctx.user, text=question, call=ctx.idempotency_key)
    return Wait(DEVELOPER_REPLIED, key=asked.pk)


@tool(idempotent=True, label=gettext_lazy("Asking for a person"))
def ask_for_person(reason: Annotated[str, Field(max_length=200)]) -> HandOver:
    """Pass the conversation to a person, if the customer asks for one or you cannot help."""
    return HandOver(reason)


class Help(Knowledge):
    name = "help"
    description = "The shop's help articles: returns, refunds, delivery, warranty and care."
    model = Article
    fields = ["title", "text"]
    embedder = "embed" if environment.EMBEDDER else None

    def get_queryset(self, user: Any) -> QuerySet[Article]:
        return Article.visible_to(user)


class Support(Agent):
    name = "support"
    description = "Answers questions on orders and rules, makes refunds, helps with reviews, and fetches a person."
    access = "users"
    instructions = (
        "You are the support desk of Sample Shop. Help the customer with their orders, briefly and kindly. "
        "Look orders up rather than guess. When asked for a refund, call the tool: it asks for approval itself. "
        "Read the draft before you change it. Answer questions about the shop's rules only from the help articles."
    )
    tools = [list_orders, find_order, refund, read_draft, write_draft, ask_for_person, Help()]
    models = ["quick"] if "quick" in settings.AGENTENKIT["MODELS"] else []
    # Two forms in templates/shop/order_list.html.
    browser_tools = ["filter_orders", "change_address"]
    state_model = Desk
    shared = writable = ["draft"]

    def get_instructions(self, ctx: RunContext) -> str:
        if isinstance(ctx.subject, Order):
            return f"{self.instructions} The customer is looking at order {ctx.subject.number}."
        return self.instructions


class Technician(Agent):
    name = "technician"
    description = "Deals with faults in the shop's website and app."
    instructions = (
        "You are the technical support of Sample Shop. Put the customer's problem to a developer, "
        "then pass on the reply in plain words."
    )
    tools = [ask_developer]


class HelpDesk(Network):
    """With no `route`, the model chooses an agent by their descriptions."""

    name = "help_desk"
    description = "Passes you to the support desk, or to a technician who can ask a developer."
    access = "users"
    agents = [Support, Technician]
    state_model = Desk
    shared = writable = ["draft"]


class Office(Agent):
    """templates/admin/base.html puts its chat on every admin page."""

    name = "office"
    description = "Finds, sums up and changes what you can in this admin."
    access = "staff"
    instructions = (
        "You help the staff of Sample Shop in its admin. The user sees each result as a table, so do not repeat it. "
        "An order is overdue if it is not delivered and should have arrived before today."
    )
    tools = [Records.from_admin(admin.site)]
    # Tells it which list or record is open.
    browser_tools = True
