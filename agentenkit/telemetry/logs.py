"""Puts the id of the run at work on every log record, the host's own included."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_run_id: ContextVar[str] = ContextVar("agentenkit_run_id", default="")


@contextmanager
def about(run_id: object) -> Iterator[None]:
    token = _run_id.set(str(run_id))
    try:
        yield
    finally:
        _run_id.reset(token)


def current_run_id() -> str:
    """Empty outside a run's tools and hooks."""
    return _run_id.get()


def install() -> None:
    """Records get `agent_run_id`, for a format to use. Ours also say it in their text."""
    make = logging.getLogRecordFactory()

    def make_with_run(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        record.agent_run_id = run_id = _run_id.get()
        if run_id and (record.name or "").startswith("agentenkit."):
            record.msg = f"[run {run_id}] {record.msg}"
        return record

    logging.setLogRecordFactory(make_with_run)
