"""The agent behind the tests of cards, the inbox and e-mail."""

import datetime
import enum
from decimal import Decimal
from typing import Annotated, Literal

from django import forms
from pydantic import BaseModel, Field

from agentenkit import Agent, Ask, RunContext, tool
from agentenkit.errors import OutcomeUnknown
from tests.testapp.models import Effect

APPROVE = "testapp.approve_refund"


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Box(BaseModel):
    width: int
    fragile: bool = False


class Address(forms.Form):
    street = forms.CharField(help_text="With the number.")
    floor = forms.IntegerField(min_value=0)
    # The card has fields of these names too.
    decision = forms.ChoiceField(choices=[("leave", "Leave it"), ("ring", "Ring")], widget=forms.RadioSelect)
    seen = forms.BooleanField(required=False)
    days = forms.MultipleChoiceField(choices=[("mon", "Monday"), ("tue", "Tuesday")], required=False)


@tool(atomic=True, approval=True)
def ship(
    count: Annotated[int, Field(gt=0)],
    price: Decimal,
    weight: float = 1.5,
    gift: bool = False,
    speed: Speed = Speed.SLOW,
    floor: Literal[1, 2] | None = None,
    day: datetime.date | None = None,
    note: str = "",
    boxes: list[Box] | None = None,
) -> str:
    """Send a parcel.

    Args:
        count: How many.
    """
    return "shipped"


@tool(atomic=True, approval=lambda ctx, key, amount: True if amount < 100 else APPROVE)
def repay(ctx: RunContext, key: str, amount: Decimal) -> str:
    """Give a customer their money back."""
    Effect.objects.create(name="repay", key=key, value=str(amount))
    return "repaid"


@tool
def wire(key: str) -> str:
    """Hears nothing back the first time."""
    Effect.objects.create(name="wire", key=key)
    if Effect.objects.filter(name="wire", key=key).count() == 1:
        raise OutcomeUnknown
    return "wired"


@tool
def inquire(kind: Literal["text", "choice", "form"], to: str = "") -> Ask:
    """Ask something."""
    options = {"text": {}, "choice": {"choices": ["Red", "Blue"]}, "form": {"form": Address, "initial": {"floor": 2}}}
    return Ask("What <b>now</b>?", to=to, **options[kind])


class Clerk(Agent):
    name = "cards_clerk"
    access = "users"
    tools = [ship, repay, wire, inquire]


class Notes(BaseModel):
    draft: str = ""


class Guarded(Agent):
    """Has everything that a route can reach."""

    name = "guarded"
    access = "users"
    state_model = Notes
    browser_tools = True
    shared = writable = ["draft"]
    tools = [repay]
