"""Puts the id of the current run on every log record, the host's own included."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# The ids of the current run and of its root run.
_run_ids: ContextVar[tuple[str, str]] = ContextVar("agentenkit_run_ids", default=("", ""))


@contextmanager
def about(run_id: object, root_id: object = None) -> Iterator[None]:
    token = _run_ids.set((str(run_id), str(root_id or run_id)))
    try:
        yield
    finally:
        _run_ids.reset(token)


def current_run_id() -> str:
    """Empty outside a run's tools and hooks."""
    return _run_ids.get()[0]


def current_root_id() -> str:
    return _run_ids.get()[1]


def install() -> None:
    """Add `agent_run_id` to every record, for log formats. agentenkit's own messages also get it as a prefix."""
    make = logging.getLogRecordFactory()

    def make_with_run(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        record.agent_run_id = run_id = current_run_id()
        if run_id and (record.name or "").startswith("agentenkit."):
            record.msg = f"[run {run_id}] {record.msg}"
        return record

    logging.setLogRecordFactory(make_with_run)
