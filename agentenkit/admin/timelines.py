"""Everything that a run and its subagents did, ordered by `seq`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import F
from django.utils.translation import gettext as _
from django.utils.translation import pgettext

from agentenkit.admin import formatting
from agentenkit.admin.transcripts import call_contents
from agentenkit.models import Event, Message, Run, Step, ToolCall
from agentenkit.parts import Call, reasoning_of

Type = Event.Type
SHOWN = [Type.STATE_CHANGE, Type.TOOL_CALL, Type.INPUT_REQUIRED, Type.HITL_RESPONSE, Type.TOOL_CALL_RESULT]


@dataclass(frozen=True, kw_only=True)
class TimelineItem:
    seq: int
    run: Run
    at: datetime
    label: str
    name: str = ""
    # The model and id of its own page.
    page: tuple[str, Any] | None = None
    state: str = ""
    attempt: int = 1
    duration: str = ""
    tokens: str = ""
    cost: str = ""
    contents: formatting.Facts = field(default_factory=list)


def timeline(run: Run, *, readable: bool) -> list[TimelineItem]:
    """Without `readable` it holds no content."""
    runs = _with_descendants(run)
    items = [*_steps(runs, readable), *_events(run, runs, readable)]
    return sorted(items, key=lambda item: item.seq)


def _with_descendants(run: Run) -> dict[Any, Run]:
    """The run and its subagents' runs, by id."""
    family = {run.pk: run}
    relatives = Run.objects.filter(thread=run.thread_id, root=run.root_id or run.pk)
    for relative in relatives.annotate(parent=F("parent_call__run")).order_by("depth"):
        if relative.parent in family:
            family[relative.pk] = relative
    return family


def _steps(runs: dict[Any, Run], readable: bool) -> Iterator[TimelineItem]:
    messages = Message.objects.filter(run__in=list(runs)).in_bulk() if readable else {}
    prompts = {message.run_id: message.text for message in messages.values() if message.role == Message.Role.USER}
    sent: dict[Any, dict[str, Any]] = {pk: {"prompt": prompts.get(pk)} for pk in runs}
    for step in Step.objects.filter(run__in=list(runs)).defer("draft_text", "draft_reasoning").order_by("seq"):
        # A step leaves out the instructions and tools that the one before it had.
        request = sent[step.run_id] | step.request
        answered = step.kind == Step.Kind.ANSWER and step.status == Step.Status.DONE
        sent[step.run_id] = request | ({"prompt": None} if answered else {})
        billed = bool(step.model and step.ended_at)
        used = formatting.tokens(step.input_tokens, step.cached_tokens, step.output_tokens, step.reasoning_tokens)
        yield TimelineItem(
            seq=step.seq,
            run=runs[step.run_id],
            at=step.started_at,
            label=step.get_kind_display(),
            name=" → ".join(filter(None, [step.model, step.decision])),
            state=formatting.badge(step.status, step.get_status_display()),
            attempt=step.attempt,
            duration=formatting.duration(step.started_at, step.ended_at),
            tokens=(_("%s, estimated") % used if step.estimated else used) if billed else "",
            cost=formatting.cost(step.cost_micros) if billed else "",
            contents=_exchange(step, request, messages.get(step.pk)) if readable and step.model else [],
        )


def _exchange(step: Step, request: dict[str, Any], reply: Message | None) -> formatting.Facts:
    parts = reply.content if reply else []
    return formatting.contents(
        (_("Sent: instructions"), request.get("instructions")),
        (_("Sent: turns of the conversation"), request.get("turns")),
        (_("Sent: new message"), request.get("prompt")),
        (_("Sent: tools"), ", ".join(request.get("tools") or [])),
        (_("Sent: options"), request.get("options")),
        (_("Came back: reasoning"), reasoning_of(parts)),
        (_("Came back: text"), reply and reply.text),
        (_("Came back: calls"), "\n".join(f"{part.name} {part.arguments}" for part in parts if isinstance(part, Call))),
        (_("Came back: error"), step.error),
        whole=True,
    )


def _events(run: Run, runs: dict[Any, Run], readable: bool) -> Iterator[TimelineItem]:
    calls = ToolCall.objects.filter(run__in=list(runs)).in_bulk()
    found = Event.objects.filter(thread=run.thread_id, seq__gte=run.seq, run_id__in=list(runs), type__in=SHOWN)
    events = list(found.order_by("seq"))
    first = {event.call_id: event for event in reversed(events)}
    # Backwards, so that the event which ended a wait is known when its beginning comes.
    following: dict[Any, Event] = {}
    for event in reversed(events):
        common: dict[str, Any] = {"seq": event.seq, "run": runs[event.run_id], "at": event.created_at}
        call, ending = calls.get(event.call_id), following.get(event.call_id)
        following[event.call_id] = event
        if event.type == Type.STATE_CHANGE:
            status, own = Run.Status(event.data["state"]), event.run_id == run.pk
            # Only the current state gets its colour.
            style = status if status == runs[event.run_id].status else "over"
            common |= (
                {"label": pgettext("noun", "Run")} if own else {"label": _("Subagent"), "page": ("run", event.run_id)}
            )
            yield TimelineItem(name=runs[event.run_id].agent, state=formatting.badge(style, status.label), **common)
        elif call:
            common |= {"name": call.name, "page": ("toolcall", call.pk)}
            if event is first[call.pk]:
                yield TimelineItem(
                    label=_("Tool call"),
                    state=formatting.badge(call.status, call.get_status_display()),
                    duration=formatting.duration(call.started_at, call.ended_at),
                    contents=call_contents(call) if readable else [],
                    **common,
                )
            elif event.type == Type.TOOL_CALL and event.data.get("attempt", 0) > 1:
                yield TimelineItem(label=_("Tool call"), attempt=event.data["attempt"], **common)
            elif event.type == Type.INPUT_REQUIRED:
                label = _("Wait: %s") % ToolCall.Reason(event.data["reason"]).label
                duration = formatting.duration(event.created_at, ending.created_at if ending else None)
                yield TimelineItem(label=label, state=_outcome(ending), duration=duration, **common)


def _outcome(ending: Event | None) -> str:
    if ending is None:
        return formatting.badge("waiting", _("Waiting"))
    if ending.type != Type.HITL_RESPONSE:
        return formatting.badge("over", _("Over"))
    if ending.data["approved"]:
        return formatting.badge("done", _("Accepted"))
    return formatting.badge("denied", _("Rejected"))
