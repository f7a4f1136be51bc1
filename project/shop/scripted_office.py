"""The scripted model's part as the staff's assistant in the admin."""

import json
import re
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit.llm.types import Request, Result
from agentenkit.parts import text_of
from agentenkit.testing import call
from agentenkit.testing.steps import Step

SUGGESTIONS = ["Which orders are overdue?", "Refunds by month", "Mark 1004 as shipped"]
MARK = re.compile(r"\bmark\b(.*)\b(packing|shipped|delivered)\b")
PAGE = "The user's page shows this now"


def begin(request: Request, text: str) -> Step:
    if "overdue" in text or "late" in text.split():
        late = {"field": "arrives_on", "op": "lt", "value": timezone.localdate().isoformat()}
        on_its_way = {"field": "status", "op": "in", "value": ["packing", "shipped"]}
        return call("find_records", model="shop.order", filters=[late, on_its_way], order_by=["arrives_on"])
    if "refund" in text:
        total = {"fn": "sum", "field": "amount"}
        return call("summarize_records", model="shop.refund", group_by=["created_at__month"], measures=[total])
    if marked := MARK.search(text):
        if not (ids := re.findall(r"\d{1,9}", marked[1]) or orders_on_page(request)):
            return _("Which order? Give its number, open it, or tick it in the list.")
        if marked[2] == "delivered":
            return call("run_admin_action", model="shop.order", action="mark_delivered", ids=ids)
        return call("change_records", model="shop.order", ids=ids, values={"status": marked[2]})
    suggestions = "\n".join(f"- {suggestion}" for suggestion in SUGGESTIONS)
    return _("I am a scripted model, and understand only a few requests. Try one of these:") + f"\n\n{suggestions}"


def orders_on_page(request: Request) -> list[str]:
    """The order that is open, or those that are ticked."""
    notes = [text for turn in request.turns for part in turn.parts if PAGE in (text := text_of([part]))]
    shown = json.JSONDecoder().raw_decode(notes[-1].partition("\n")[2])[0] if notes else []
    page, *ticked = [json.loads(each["value"]) for each in shown] or [{}]
    if page.get("model") != "shop.order":
        return []
    return [page["id"]] if "id" in page else next(iter(ticked), [])


def follow_up(result: Result, found: Any) -> str:
    match result.name, found:
        case "find_records", {"total": 0}:
            return _("No order is overdue.")
        case "find_records", {"rows": [oldest, *_rest]}:
            return _("Overdue orders: **%(total)s**. Order %(id)s has waited longest.") % {**oldest, **found}
        case "summarize_records", {"rows": rows}:
            return _("The refunds add up to **$%.2f**.") % sum(float(row["amount__sum"]) for row in rows)
        case "change_records", {"changed": int()}:
            return _("Done. The change is in the order's history.")
        case "run_admin_action", {"messages": [message]}:
            return str(message.partition(": ")[2])
    return _("That did not go through. I was told:") + f"\n\n> {result.text}"
