from collections.abc import Callable
from typing import Any
from uuid import UUID

from agentenkit import access
from agentenkit.actions.run_control import stop
from agentenkit.actions.sending import send
from agentenkit.definitions.context import User
from agentenkit.models import Run
from agentenkit.transitions.change import lock_thread


def answer_and_send(user: User, text: str, *, thread_id: UUID, answer: Callable[[], None], **options: Any) -> Run:
    """Let `answer` settle a waiting run's calls, stop that run, and `send` a new message.

    All of it holds the thread's lock, so that no worker resumes the old run in between.
    """
    with lock_thread(thread_id):
        answer()
        if access.readable_thread(user, thread_id).status == Run.Status.QUEUED:
            stop(user, thread_id)
        return send(user, text, thread_id=thread_id, **options)
