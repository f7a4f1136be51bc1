"""Sends the app's signals in a `TestCase`, whose transaction is never committed."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from django.db.transaction import Atomic

from agentenkit import mail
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
        for announce in take_commit_callbacks(lambda callback: getattr(callback, "__func__", None) is _announce):
            with _on_this_thread():
                announce()


@contextmanager
def _on_this_thread() -> Iterator[None]:
    """No other connection can see the test's rows. So no worker is woken, and mail to approvers is sent at once."""
    from unittest.mock import patch

    token = driving.set(True)
    try:
        with patch.object(mail, "sender", lambda: SimpleNamespace(submit=operator.call)):
            yield
    finally:
        driving.reset(token)
