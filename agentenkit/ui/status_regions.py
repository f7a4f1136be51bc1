"""The parts of a chat that show a thread's status. Each is rendered again only when what it shows has changed."""

from typing import Any

from django.utils import timezone
from django.utils.safestring import SafeString

from agentenkit import access
from agentenkit.feed import Status
from agentenkit.models import ToolCall
from agentenkit.ui import display, usage_access
from agentenkit.ui.fragments import Viewer
from agentenkit.utils import values


class StatusRegions:
    def __init__(self, usage_token: str = "") -> None:
        self.usage_token = usage_token
        self.shown: dict[str, object] = {}

    def render(self, viewer: Viewer, status: Status) -> dict[str, SafeString]:
        """Those that changed, by name."""
        inputs, shown = _inputs(status), self.shown
        if not usage_access.can_see(viewer.user, status.thread.agent, self.usage_token):
            inputs["usage"] = None
        self.shown = inputs
        changed = [name for name in inputs if name not in shown or inputs[name] != shown[name]]
        return {name: SafeString() if inputs[name] is None else _render(name, viewer, status) for name in changed}


def _inputs(status: Status) -> dict[str, object]:
    thread, run = status.thread, status.thread.run
    times = run and (run.pk, run.started_at, run.ended_at)
    queued = [(entry.id, entry.text, entry.files) for entry in status.queued]
    return {
        "heading": (thread.title, thread.locked),
        "status": (status.phase, status.label, status.detail, thread.locked, times, queued, _has_several_cards(status)),
        "usage": (thread.input_tokens, thread.output_tokens, thread.cost_micros, thread.context_tokens),
        "state": values.dumps(thread.shared_state),
    }


def _has_several_cards(status: Status) -> bool:
    return sum(each.can_respond and each.call.reason == ToolCall.Reason.APPROVAL for each in status.pending) > 1


def _render(name: str, viewer: Viewer, status: Status) -> SafeString:
    thread, run = status.thread, status.thread.run
    context: dict[str, Any] = {"thread": thread, "status": status, "new": thread._state.adding}
    if name == "usage":
        context |= display.usage(thread)
    elif name == "state":
        state = thread.shared_state
        html = viewer.render(f"state/{thread.agent}", "state", state=state, fields=state.items(), **context)
        context |= {"html": html if state else "", "json": values.dumps(state)}
    else:
        context["writable"] = not thread.locked and (context["new"] or access.can_write(viewer.user, thread))
    if name == "status" and run:
        times = {"started": run.started_at or run.created_at, "ended": run.ended_at, "now": timezone.now()}
        context["can_write"] = (status.queued or thread.locked) and access.can_write(viewer.user, thread)
        context["has_several_cards"] = _has_several_cards(status)
        context |= {key: display.epoch_ms(at) for key, at in times.items()}
    return viewer.render(f"regions/{name}", **context)
