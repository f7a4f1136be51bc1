"""Sends the app's signals in a `TestCase`, whose transaction is never committed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db.transaction import Atomic

from agentenkit.compat.django import take_commit_callbacks, test_case_blocks
from agentenkit.engine.inline import driving
from agentenkit.transitions.change import Change

_real_announce, _real_exit = Change.announce, Atomic.__exit__


@contextmanager
def sending_signals() -> Iterator[None]:
    """Inside, a transition is announced when it would have been committed. The host's own callbacks are not run."""
    # Imported here, since a site may serve a FunctionModel and this is slow to load.
    from unittest.mock import patch

    with patch.object(Change, "announce", _announce), patch.object(Atomic, "__exit__", _exit):
        yield


def _announce(change: Change) -> None:
    """Marks the callbacks that were added inside the block. The test may already have run the earlier ones."""
    _real_announce(change)


def _exit(block: Atomic, *error: Any) -> None:
    _real_exit(block, *error)
    if (blocks := test_case_blocks()) and all(blocks):
        # No worker can see the test's rows, so none is woken.
        token = driving.set(True)
        try:
            for announce in take_commit_callbacks(lambda callback: getattr(callback, "__func__", None) is _announce):
                announce()
        finally:
            driving.reset(token)
