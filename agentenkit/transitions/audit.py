from typing import Any

from agentenkit.definitions.context import User
from agentenkit.models import AuditRecord, Run, Thread, ToolCall


def audit(
    action: str,
    actor: User = None,
    *,
    thread: Thread | None = None,
    run: Run | None = None,
    call: ToolCall | None = None,
    target: object = "",
    **content: Any,
) -> None:
    run = call.run if call else run
    AuditRecord.objects.create(
        action=action,
        actor=_key(actor and actor.pk),
        requester=_key(run and run.user_id),
        target=call.name if call else str(target),
        thread_id=run.thread_id if run else thread.pk if thread else None,
        run_id=run.pk if run else None,
        call_id=call.pk if call else None,
        content=content,
    )


def _key(pk: object) -> str:
    return "" if pk is None else str(pk)
