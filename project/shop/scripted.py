"""The model that the demo uses when it has no key. It matches a few English words; the tools that it calls are real."""

import json
import re
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, takewhile
from typing import Any

from django.utils.translation import gettext as _

from agentenkit.llm.types import Request, Result
from agentenkit.parts import text_of
from agentenkit.testing import FunctionModel, call, say
from agentenkit.testing.steps import Step
from project.shop import scripted_articles, scripted_office, scripted_rules

WORDS_A_SECOND = 30
BY_A_PERSON = "[The next reply was written by a person"
SUGGESTIONS = [
    "Where is order 1003?",
    "List my orders",
    "Can I return an armchair?",
    "Refund $20 of order 1001",
    "Refund $150 of order 1002",
    "Show only my delivered orders",
    "Send order 1004 to 12 Sample Street",
    "Draft a review of order 1001",
    "Make the draft more polite",
    "Tell me a long story",
    "I want to talk to a person",
]
HELP_DESK_SUGGESTIONS = ["The app crashes when I pay", "Where is order 1003?"]
TECHNICAL = r"app\b|website|crash|bug|error|log ?in|technical|developer"
PERSON = r"person\b|human|somebody|someone|chargeback"
ADDRESS = re.compile(r"\b(?:send|ship|deliver|address)\b.*?\bto\s+(\d.{2,190})", re.IGNORECASE)
STATUS = re.compile(r"\b(packing|shipped|delivered|all)\b")
MONEY = re.compile(r"\$\s*(\d[\d,]*(?:\.\d+)?)|(\d[\d,]*(?:\.\d+)?)\s*(?:\$|dollars?|usd)")
ORDER = re.compile(r"(?:order\s*(?:number\s*)?#?|#)(\d{1,9})\b|\b(1\d{3})\b")
# A line of the note that comes before a message which was edited or is answered again.
PAID = re.compile(r"^- refund (\{.*\}) ran$", re.MULTILINE)
NUMBER = re.compile(r"(\d[\d,]*(?:\.\d+)?)")


@dataclass(frozen=True)
class Wish:
    """What the customer's last message asks for."""

    text: str
    number: int | None
    amount: str | None
    address: str | None
    # The tools that the model has, which depend on the agent and on the page.
    tools: set[str]
    # The last thing that a person from the team wrote.
    reply: str
    # By order, what an earlier answer to this message refunded. An approver may have changed the amount.
    paid: dict[int, str]

    @classmethod
    def read(cls, request: Request) -> "Wish":
        said = (text_of(turn.parts) for turn in reversed(request.turns) if turn.role == "user")
        text = next(said, "")
        address = ADDRESS.search(text)
        rest = MONEY.sub("", text[: address.start(1)] if address else text).lower()
        number = first(ORDER, rest) or first(ORDER, request.instructions)
        amount = first(MONEY, text.lower()) or first(NUMBER, ORDER.sub("", rest))
        tools = {tool.name for tool in request.tools}
        replies = [
            text_of(turn.parts) for note, turn in pairwise(request.turns) if text_of(note.parts).startswith(BY_A_PERSON)
        ]
        notes = takewhile(lambda turn: turn.role == "user", reversed(request.turns[:-1]))
        refunds = [json.loads(each) for turn in notes for each in PAID.findall(text_of(turn.parts))]
        return cls(
            text,
            int(number) if number else None,
            amount,
            address[1] if address else None,
            tools,
            replies[-1] if replies else "",
            {int(each["number"]): each["amount"] for each in refunds},
        )

    def mentions(self, pattern: str) -> bool:
        return re.search(rf"\b({pattern})", self.text, re.IGNORECASE) is not None


def first(pattern: re.Pattern[str], text: str) -> str | None:
    match = pattern.search(text)
    return next(filter(None, match.groups())).replace(",", "") if match else None


def answer(request: Request, *, quick: bool = False) -> Step:
    if scripted_rules.is_for_judge(request):
        return scripted_rules.judge(text_of(request.turns[-1].parts))
    wish, last = Wish.read(request), request.turns[-1]
    if "select_agent" in wish.tools:
        return route(wish)
    results = [part for part in last.parts if isinstance(part, Result)]
    if wish.mentions("refund|money back") and scripted_rules.NO_REFUNDS.search(request.instructions):
        step: Step = _("I am sorry, but I cannot make refunds.")
    elif "find_records" not in wish.tools:
        step = follow_up(wish, results[-1]) if results else begin(wish)
    elif results:
        step = scripted_office.follow_up(results[-1], value_of(results[-1]))
    else:
        step = scripted_office.begin(request, wish.text.lower())
    if isinstance(step, str):
        text = scripted_rules.followed(request.instructions, wish.text, step)
        return text if quick else say(text, rate=WORDS_A_SECOND)
    return step


def route(wish: Wish) -> Step:
    if wish.text.startswith("[These agents have acted"):
        return call("done")
    return call(
        "select_agent", name="technician" if wish.mentions(TECHNICAL) and not wish.mentions(PERSON) else "support"
    )


def begin(wish: Wish) -> Step:
    if "ask_developer" in wish.tools:
        return [_("I will ask a developer, and tell you what they say."), call("ask_developer", question=wish.text)]
    if wish.mentions(r"what did .*\bsay"):
        return _("My colleague said:") + f"\n\n> {wish.reply}" if wish.reply else _("No colleague has written here.")
    if wish.mentions(PERSON):
        return call("ask_for_person", reason=wish.text[:200])
    if wish.mentions("story|long answer|slow"):
        return say(story(), reasoning=_("The customer wants something long, so I will take my time."), rate=8)
    if wish.mentions(scripted_articles.TOPICS) and not (ORDER.search(wish.text) or MONEY.search(wish.text)):
        return call(scripted_articles.TOOL, query=wish.text)
    if wish.mentions("refund|money back"):
        if wish.number is None:
            return _("Which order should I refund? Say, for example: *%(example)s*") % {"example": SUGGESTIONS[3]}
        if wish.number in wish.paid:
            paid = {"amount": wish.paid[wish.number], "number": wish.number}
            return _("I have already refunded **$%(amount)s** of order %(number)s.") % paid
        if wish.amount:
            return call("refund", number=wish.number, amount=wish.amount)
        return call("find_order", number=wish.number)
    if step := work_together(wish):
        return step
    if wish.number and wish.mentions(r"order\b|where|when|status|arriv|deliver|\d{4}"):
        return call("find_order", number=wish.number)
    if wish.mentions("order"):
        return call("list_orders")
    if wish.mentions(TECHNICAL):
        return _("That is one for a technician. Please ask on the [Help desk](/help/) page.")
    suggestions = "\n".join(f"- {suggestion}" for suggestion in SUGGESTIONS)
    return _("I am a scripted model, and understand only a few requests. Try one of these:") + f"\n\n{suggestions}"


def work_together(wish: Wish) -> "Step | None":
    """On the page's forms, and on the shared draft."""
    elsewhere = _("I can do that for you on the [Orders](/) page.")
    forms: dict[str, dict[str, str]] = {}
    if wish.mentions("show|filter|only") and (status := first(STATUS, wish.text.lower())):
        forms["filter_orders"] = {"status": status, "item": ""}
    if wish.address:
        forms["change_address"] = {"address": wish.address} | ({"order": str(wish.number)} if wish.number else {})
    if forms:
        return [call(name, **values) for name, values in forms.items()] if wish.tools.issuperset(forms) else elsewhere
    if wish.mentions("polite|kinder|nicer"):
        return call("read_draft")
    if wish.mentions("draft|review"):
        return call("find_order", number=wish.number) if wish.number else _("Which order is the review about?")
    return None


def follow_up(wish: Wish, result: Result) -> Step:
    found = value_of(result)
    fields: dict[str, Any] = found if isinstance(found, dict) else {}
    submitted: dict[str, Any] = fields.get("values", {})
    match result.name, found:
        case "list_orders", []:
            return _("You have no orders yet.")
        case "list_orders", [*orders]:
            rows = "".join("| {number} | {item} | {status} | ${total} |\n".format_map(order) for order in orders)
            return _("Here are your orders.\n\n| Order | Item | Status | Total |") + f"\n|---|---|---|--:|\n{rows}"
        case "find_order", {"refundable": left} if wish.mentions("refund|money back"):
            if float(left):
                return call("refund", number=wish.number, amount=left)
            return _("That order has been refunded in full.")
        case "find_order", {"item": str()} if wish.mentions("draft|review"):
            return call("write_draft", text=_("My %(item)s is just as it was described.") % fields)
        case "find_order", {"status": "delivered"}:
            return _("Order **%(number)s** (%(item)s, $%(total)s) was **delivered** on %(arrives_on)s.") % fields
        case "find_order", {"status": str()}:
            return _("Order **%(number)s** (%(item)s, $%(total)s) is **%(status)s**, and due %(arrives_on)s.") % fields
        case "refund", {"paid": str()}:
            return _("Done: I have refunded **$%(paid)s** of order %(number)s.") % fields
        case "read_draft", {"draft": ""}:
            return _("There is no draft yet. Ask me to draft a review first.")
        case "read_draft", {"draft": str()}:
            return call("write_draft", text=_("Dear Sample Shop,\n%(draft)s\nWith many thanks!") % fields)
        case "write_draft", {"written": True}:
            return _("The draft is below. Edit it as you like, and I will go on from your version.")
        case "filter_orders", {"status": "submitted"}:
            return _("The table now shows **%(status)s** orders.") % submitted
        case "change_address", {"status": "submitted"}:
            return _("You have asked for order %(order)s to go to **%(address)s**.") % submitted
        case "change_address", {"status": "dismissed"}:
            return _("All right: the address stays as it was.")
        case scripted_articles.TOOL, _ if not result.failed:
            return scripted_articles.follow_up(result)
        case "ask_for_person", _:
            return _("I am sorry that no person has answered. I can help with your orders and refunds myself.")
        case "ask_developer", {"reply": str()}:
            return _("A developer has replied:") + f"\n\n> {fields['reply']}"
    return explain(result, fields)


def explain(result: Result, fields: dict[str, Any]) -> str:
    """Why a call did not do its work. Only a tool's own error is written for the customer."""
    reason = f"\n\n> {fields['reason']}" if fields.get("reason") else ""
    match result.name, fields.get("status"):
        case "refund", "rejected":
            return _("The refund was rejected, so nothing was paid.") + reason
        case "refund", "timeout":
            return _("Nobody approved the refund in time, so nothing was paid. You can ask for it again.")
        case "ask_developer", "timeout":
            return _("No developer has replied in time. Please ask again.")
        case "change_address", _ if result.text.startswith("The site refused"):
            return _("The address was not changed. The form says what is wrong with it.")
        case "change_address", _ if result.text.startswith('"order" must fit'):
            return _("The address was not changed. Only an order that is still being packed can get a new one.")
        case "change_address", _:
            return _("I have not heard that the address was changed. Please look at the order.")
        case "filter_orders", _:
            return _("I could not filter the table.")
    if result.failed:
        return _("That did not go through. I was told:") + "\n\n> " + result.text.rpartition("\n")[2]
    return _("That did not go through.")


def value_of(result: Result) -> Any:
    try:
        # A note about edited arguments may stand on a line before it.
        return None if result.failed else json.loads(result.text.rpartition("\n")[2])
    except ValueError:
        return None


def story() -> str:
    opening = _("This takes about a minute. Press **Stop**, reload the page, or cancel the run in the admin.")
    day = _(
        "**Day %(day)s.** The sample parcel woke in depot %(day)s, was weighed, stamped and admired, and rolled onto "
        "another van. It watched the hills go by through a gap in the door, and wondered whether it was nearly there."
    )
    return "\n\n".join([opening, *(day % {"day": number} for number in range(1, 13)), _("Then it arrived. The end.")])


model = FunctionModel(answer)
quick_model = FunctionModel(partial(answer, quick=True))
