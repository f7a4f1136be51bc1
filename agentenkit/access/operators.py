"""Who may moderate a thread, and read it in the admin."""

import uuid

from agentenkit.db.querysets import filterable
from agentenkit.db.routers import on_primary
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT, policy, users_with_permission
from agentenkit.models import Thread


@on_primary()
def is_operator(user: User) -> bool:
    return bool(user.is_authenticated and user.has_perm(MODERATE))


def is_moderated_by(user: User, thread_id: uuid.UUID) -> bool:
    return filterable(policy().moderated(user)).filter(pk=thread_id).exists()


@on_primary()
def can_moderate(user: User, thread_id: uuid.UUID) -> bool:
    return is_operator(user) and is_moderated_by(user, thread_id)


@on_primary()
def operators_of(thread: Thread) -> list[User]:
    return [user for user in users_with_permission(MODERATE) if can_moderate(user, thread.pk)]


@on_primary()
def can_read_transcript(user: User, thread_id: uuid.UUID) -> bool:
    return bool(user.has_perm(READ_TRANSCRIPT)) and is_moderated_by(user, thread_id)
