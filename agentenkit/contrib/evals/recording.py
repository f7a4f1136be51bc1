"""Turns a run into a case."""

import json
from collections import defaultdict
from contextlib import suppress
from typing import Any, Literal

from django.db import transaction
from django.db.models import F, Max, Q
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from agentenkit import Refused
from agentenkit.contrib.evals.models import Case
from agentenkit.contrib.evals.spec import CaseSpec, RecordedCall, RecordedSource, Turn
from agentenkit.contrib.evals.suggestions import suggest
from agentenkit.models import Message, Run, Thread, ToolCall
from agentenkit.transitions.audit import audit

NAME_CHARS = 60
Role, Status, Reason = Message.Role, ToolCall.Status, ToolCall.Reason

# The model reads these, so they are not translated.
REMOVED = "[Removed by a moderator.]"
NO_RESULT = "This call ended without a result."


def case_from_run(run: Run, *, listed: bool = True, operator: Any = None) -> Case:
    """If the run is already a listed case, that case. The caller checks that the operator may read the thread."""
    with transaction.atomic():
        # Lock the thread, so that a redaction either comes first or finds the case. SQLite needs a write for that.
        Thread.objects.filter(pk=run.thread_id).update(seq=F("seq"))
        found = Run.objects.select_related("thread").filter(pk=run.root_id or run.pk).first()
        if found is None:
            raise Refused(_("The conversation was deleted."), reason="not_found")
        run, thread = found, found.thread
        saved = Case.objects.select_for_update().filter(run_id=run.pk, listed=True).first() if listed else None
        if saved and not _is_outdated(saved, run):
            return saved
        turn = _Turn(run)
        case = saved or Case(agent=thread.agent, scope=thread.scope, listed=listed, thread=thread, run_id=run.pk)
        case.spec, case.user_id = turn.spec(), run.user_id
        if listed:
            case.name = _free_name(case)
        case.save()
        if listed and not saved:
            # Equal times tell that nobody has edited it.
            case.updated_at = case.created_at
            Case.objects.filter(pk=case.pk).update(updated_at=case.updated_at)
        case.people.set(turn.people())
        if listed:
            audit("case_saved", operator, run=run, target=f"case {case.pk}")
    return case


def _is_outdated(case: Case, run: Run) -> bool:
    """It was saved while the run waited, as for an approver, and has not been edited."""
    return run.ended_at is not None and case.updated_at == case.created_at < run.ended_at


def spec_from_run(run: Run) -> CaseSpec:
    return _Turn(run.root or run).spec()


def _free_name(case: Case) -> str:
    similar = Case.objects.filter(agent=case.agent, scope=case.scope, listed=True, name__startswith=case.name)
    taken = set(similar.exclude(pk=case.pk).values_list("name", flat=True))
    names = [case.name, *(f"{case.name} ({number})" for number in range(2, len(taken) + 2))]
    return next(name for name in names if name not in taken)


class _Turn:
    """A root run with its earlier attempts and subagents, and the conversation as it was when the run began."""

    def __init__(self, run: Run) -> None:
        self.run, self.thread = run, run.thread
        if self.thread.trial == Thread.Trial.JOB:
            raise Refused(_("This run was made from a case."), reason="invalid")
        if run.scheduled is not None or run.status in (Run.Status.QUEUED, Run.Status.RUNNING):
            raise Refused(_("The agent is still working on this. Wait until it has ended."), reason="conflict")
        self.messages = self.thread.messages.filter(parent_call=None).order_by("seq")
        prompt = self.messages.filter(role=Role.USER, seq__lte=run.turn_seq).last()
        if prompt is None or run.direct:
            raise Refused(_("This run does not answer a message."), reason="invalid")
        if prompt.redacted:
            raise Refused(_("The message was redacted."), reason="invalid")
        self.prompt: Message = prompt
        self.summarized = self.thread.summary_seq if self.thread.summary_seq < prompt.seq else 0
        self.earlier = list(self.as_it_was(self.messages.filter(seq__gt=self.summarized, seq__lt=prompt.seq)))
        attempts = self.thread.runs.filter(root=None, turn_seq=run.turn_seq, seq__lte=run.seq)
        self.own = Q(run__in=attempts) | Q(run__root__in=attempts)
        self.calls = self.thread.calls.filter(message__redacted=False).order_by("message__seq", "position")

    def as_it_was(self, messages: Any) -> Any:
        """Keep the messages that were superseded together with the prompt, by a later edit."""
        if not self.prompt.superseded:
            return messages.filter(superseded=False)
        changes = self.thread.events.filter(type="HISTORY_CHANGED", seq__lt=self.prompt.seq)
        rewound = changes.exclude(data__has_key="removed").aggregate(seq=Max("seq"))["seq"] or 0
        return messages.filter(Q(superseded=False) | Q(seq__gt=rewound))

    def spec(self) -> CaseSpec:
        calls = list(self.calls.filter(self.own).select_related("run"))
        prompt = self.text_of(self.prompt, whole=True)
        # A subagent runs again, so its answer is not recorded.
        answered = [call for call in calls if call.reason != Reason.SUBAGENT and _has_result(call)]
        tools = [_recorded(call, "" if call.agent == self.thread.agent else call.agent) for call in answered]
        # Which call changed the state is not stored, so the last one that could have does it.
        own = [at for at, call in enumerate(answered) if call.status == Status.DONE and not call.run.root_id]
        if own:
            tools[own[-1]] = tools[own[-1]].model_copy(update={"state": self.state_changes()})
        return CaseSpec(
            name=Truncator(" ".join(prompt[: NAME_CHARS * 10].split()) or str(self.run.pk)).chars(NAME_CHARS),
            prompt=prompt,
            history=self.history(),
            state=self.run.state,
            subject=self.thread.subject,
            tools=tools,
            expect=suggest(self.run, calls),
        )

    def state_changes(self) -> dict[str, Any]:
        """None are known of a turn that was taken back."""
        if self.messages.filter(run=self.run, superseded=True).exists():
            return {}
        following = self.thread.runs.filter(root=None, turn_seq__gt=self.run.turn_seq).order_by("seq").first()
        after = following.state if following else self.thread.state
        return {name: value for name, value in after.items() if self.run.state.get(name, ...) != value}

    def history(self) -> list[Turn]:
        made = defaultdict(list)
        earlier = Q(message__parent_call=None, message__seq__gt=self.summarized, message__seq__lt=self.prompt.seq)
        for call in self.calls.filter(earlier):
            made[call.message_id].append(_recorded(call))
        summary = f"A summary of the conversation so far:\n{self.thread.summary}"
        turns = [Turn(role="user", text=summary)] if self.summarized else []
        for message in self.earlier:
            # Notes such as "A person has joined" are for the user alone.
            if message.role == Role.SYSTEM:
                continue
            text, tools = REMOVED if message.redacted else self.text_of(message), made[message.pk]
            if text.strip() or tools:
                turns.append(Turn(role="user" if message.role == Role.USER else "assistant", text=text, tools=tools))
        return turns

    def text_of(self, message: Message, *, whole: bool = False) -> str:
        """A case holds no files, so each is replaced by its text. With `whole`, one that has none is refused."""
        pieces = [message.text]
        for part in message.parts:
            if part["type"] != "file":
                continue
            name = json.dumps(part["name"], ensure_ascii=False)
            if text := self.file_text(part["attachment"]):
                pieces.append(f"[The attached file {name}:]\n{text}")
            elif whole:
                refusal = _("A case holds only text, and the file “%s” has none.")
                raise Refused(refusal % part["name"], reason="invalid")
            else:
                pieces.append(f"[The attached file {name} was left out.]")
        return "\n\n".join(filter(None, pieces))

    def file_text(self, key: str) -> str:
        file = self.thread.attachments.filter(pk=key, problem="").first() if key else None
        with suppress(UnicodeDecodeError):
            if file and (file.media_type == "text/plain" or (file.prepared and "image/" not in file.media_type)):
                return (file.read(prepared=True) or b"").decode("utf-8-sig")
        return ""

    def people(self) -> set[Any]:
        """Also those whose words the summary and the state may hold."""
        said = self.messages.filter(role=Role.USER, seq__lte=self.prompt.seq).values_list("sender", flat=True)
        asked = self.calls.filter(self.own | Q(message__seq__lt=self.prompt.seq), reason=Reason.QUESTION)
        answered = asked.filter(status=Status.DONE).values_list("decided_by", flat=True)
        return {self.thread.user_id, self.run.user_id, *said, *answered} - {None}


def _has_result(call: ToolCall) -> bool:
    return call.status in (Status.DONE, Status.FAILED, Status.DENIED)


def _recorded(call: ToolCall, agent: str = "") -> RecordedCall:
    result = call.result
    status: Literal["done", "failed", "rejected"] = "done"
    if call.status == Status.DENIED:
        # Without the reason that the approver typed, which is theirs to have erased.
        result, status = result.get("message") if isinstance(result, dict) else result, "rejected"
    elif call.status != Status.DONE:
        error = result.get("error") if isinstance(result, dict) else result
        result, status = error or NO_RESULT, "failed"
    display = call.display if call.private and call.final else None
    return RecordedCall(
        name=call.name,
        arguments=call.arguments,
        result=result,
        status=status,
        final=call.final,
        display=display,
        sources=[
            RecordedSource(title=each["title"], url=each["url"], passage=each.get("passage", ""))
            for each in call.sources
        ],
        agent=agent,
    )
