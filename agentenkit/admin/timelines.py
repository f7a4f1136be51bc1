"""Everything that a run and its subagents did, in the order of the thread's numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import F
from django.utils.translation import gettext as _

from agentenkit.admin import formatting
from agentenkit.admin.transcripts import call_contents
from agentenkit.models import Event, Message, Run, Step, ToolCall
from agentenkit.parts import Call, reasoning_of

Type = Event.Type
SHOWN = [Type.STATE_CHANGE, Type.TOOL_CALL, Type.INPUT_REQUIRED, Type.HITL_RESPONSE, Type.TOOL_CALL_RESULT]


@dataclass(frozen=True, kw_only=True)
class Moment:
    seq: int
    run: Run
    at: datetime
    what: str
    name: str = ""
    # The model and id of its own page.
    page: tuple[str, Any] | None = None
    state: str = ""
    attempt: int = 1
    took: str = ""
    tokens: str = ""
    cost: str = ""
    contents: formatting.Facts = field(default_factory=list)


def timeline(run: Run, *, readable: bool) -> list[Moment]:
    """Without `readable` it holds no content."""
    runs = family_of(run)
    moments = [*_steps(runs, readable), *_events(run, runs, readable)]
    return sorted(moments, key=lambda moment: moment.seq)


def family_of(run: Run) -> dict[Any, Run]:
    """The run and all below it, by id."""
    family = {run.pk: run}
    relatives = Run.objects.filter(thread=run.thread_id, root=run.root_id or run.pk)
    for relative in relatives.annotate(parent=F("parent_call__run")).order_by("depth"):
        if relative.parent in family:
            family[relative.pk] = relative
    return family


def _steps(runs: dict[Any, Run], readable: bool) -> Iterator[Moment]:
    messages = Message.objects.filter(run__in=list(runs)).in_bulk() if readable else {}
    prompts = {message.run_id: message.text for message in messages.values() if message.role == Message.Role.USER}
    sent: dict[Any, dict[str, Any]] = {pk: {"prompt": prompts.get(pk)} for pk in runs}
    for step in Step.objects.filter(run__in=list(runs)).defer("draft_text", "draft_reasoning").order_by("seq"):
        # A step leaves out the instructions and tools that the one before it had.
        request = sent[step.run_id] | step.request
        answered = step.kind == Step.Kind.ANSWER and step.status == Step.Status.DONE
        sent[step.run_id] = request | ({"prompt": None} if answered else {})
        paid = bool(step.model and step.ended_at)
        used = formatting.tokens(step.input_tokens, step.cached_tokens, step.output_tokens, step.reasoning_tokens)
        yield Moment(
            seq=step.seq,
            run=runs[step.run_id],
            at=step.started_at,
            what=step.get_kind_display(),
            name=" → ".join(filter(None, [step.model, step.decision])),
            state=formatting.badge(step.status, step.get_status_display()),
            attempt=step.attempt,
            took=formatting.duration(step.started_at, step.ended_at),
            tokens=(_("%s, estimated") % used if step.estimated else used) if paid else "",
            cost=formatting.cost(step.cost_micros) if paid else "",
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


def _events(run: Run, runs: dict[Any, Run], readable: bool) -> Iterator[Moment]:
    calls = ToolCall.objects.filter(run__in=list(runs)).in_bulk()
    found = Event.objects.filter(thread=run.thread_id, seq__gte=run.seq, run_id__in=list(runs), type__in=SHOWN)
    events = list(found.order_by("seq"))
    first = {event.call_id: event for event in reversed(events)}
    # Backwards, so that the event which ended a wait is known when its beginning comes.
    following: dict[Any, Event] = {}
    for event in reversed(events):
        about: dict[str, Any] = {"seq": event.seq, "run": runs[event.run_id], "at": event.created_at}
        call, then = calls.get(event.call_id), following.get(event.call_id)
        following[event.call_id] = event
        if event.type == Type.STATE_CHANGE:
            status, own = Run.Status(event.data["state"]), event.run_id == run.pk
            # A state that has passed must not look like the present one.
            look = status if status == runs[event.run_id].status else "over"
            about |= {"what": _("Run")} if own else {"what": _("Subagent"), "page": ("run", event.run_id)}
            yield Moment(name=runs[event.run_id].agent, state=formatting.badge(look, status.label), **about)
        elif call:
            about |= {"name": call.name, "page": ("toolcall", call.pk)}
            if event is first[call.pk]:
                yield Moment(
                    what=_("Tool call"),
                    state=formatting.badge(call.status, call.get_status_display()),
                    took=formatting.duration(call.started_at, call.ended_at),
                    contents=call_contents(call) if readable else [],
                    **about,
                )
            elif event.type == Type.TOOL_CALL and event.data.get("attempt", 0) > 1:
                yield Moment(what=_("Tool call"), attempt=event.data["attempt"], **about)
            elif event.type == Type.INPUT_REQUIRED:
                what = _("Wait: %s") % ToolCall.Reason(event.data["reason"]).label
                took = formatting.duration(event.created_at, then.created_at if then else None)
                yield Moment(what=what, state=_outcome(then), took=took, **about)


def _outcome(ending: Event | None) -> str:
    if ending is None:
        return formatting.badge("waiting", _("Waiting"))
    if ending.type != Type.HITL_RESPONSE:
        return formatting.badge("over", _("Over"))
    return (
        formatting.badge("done", _("Accepted"))
        if ending.data["approved"]
        else formatting.badge("denied", _("Rejected"))
    )
