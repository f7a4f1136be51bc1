"""Makes a store remove its copy of a deleted memory, even if it fails at first or the process dies."""

import logging
from copy import copy
from functools import partial
from typing import Any
from weakref import WeakSet

from django.contrib.auth import get_user_model
from django.db import transaction
from django.db.models.signals import post_delete
from django.dispatch import receiver
from django.utils import timezone

from agentenkit.memory.stores import Store
from agentenkit.models import Memory
from agentenkit.models.memory import PendingRemoval

logger = logging.getLogger(__name__)

# The `Memories` of this process that have a store of their own.
toolsets: WeakSet[Any] = WeakSet()


def name_of(store: Store) -> str:
    return f"{type(store).__module__}.{type(store).__qualname__}"[-255:]


def retry(limit: int | None = None) -> int:
    """Try the removals that are pending in this process's stores. Returns how many succeeded."""
    pending = PendingRemoval.objects.filter(store__in=_store_names()).order_by("tried_at")[:limit]
    key = get_user_model()._meta.pk.to_python
    return sum(_remove(each, Memory(each.memory_id, user_id=key(each.user), scope=each.scope)) for each in pending)


@receiver(post_delete, sender=Memory)
def schedule(instance: Memory, **kwargs: Any) -> None:
    for store in {instance.store, *_store_names()} - {""}:
        pending = PendingRemoval.objects.create(
            store=store, memory_id=instance.pk, user=str(instance.user_id), scope=instance.scope
        )
        # A copy, since Django then sets the instance's id to None.
        transaction.on_commit(partial(_remove, pending, copy(instance)))


def _store_names() -> set[str]:
    return {name_of(each.store) for each in toolsets}


def _remove(pending: PendingRemoval, memory: Memory) -> bool:
    stores = {id(each.store): each.store for each in toolsets if name_of(each.store) == pending.store}.values()
    # The same text has the same id, so the user may have had it remembered again.
    done = Memory.objects.filter(pk=memory.pk).exists() or (
        bool(stores) and all([_remove_from(store, memory) for store in stores])  # noqa: C419
    )
    row = PendingRemoval.objects.filter(pk=pending.pk)
    if done:
        row.delete()
    else:
        row.update(tried_at=timezone.now())
    return done


def _remove_from(store: Store, memory: Memory) -> bool:
    try:
        store.remove(memory)
    except Exception:
        logger.exception("%s did not remove the memory %s, and will be asked again.", name_of(store), memory.pk)
        return False
    return True
