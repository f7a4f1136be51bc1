"""What is refused once threads are greenlets. tests/install/test_celery_host.py has the real gevent."""

import asyncio
import threading

import pytest
from django.core.management import CommandError, call_command

from agentenkit.compat import greenlets
from agentenkit.utils import background
from agentenkit.worker import embedded


@pytest.fixture(autouse=True)
def _patched(monkeypatch):
    monkeypatch.setattr(greenlets, "patched_by", lambda: "eventlet")


def test_our_worker_exits(settings):
    settings.CELERY_BROKER_URL = "redis://127.0.0.1:9"
    with pytest.raises(CommandError, match="runs no agents: eventlet"):
        call_command("agentenkit_worker")


def test_a_web_process_with_no_broker_says_so_once(monkeypatch, caplog):
    lock = threading.Lock()
    monkeypatch.setattr(embedded, "embedded_started", lambda: lock)
    embedded.start()
    embedded.start()
    assert caplog.text.count("runs no agents: eventlet") == 1


def test_a_model_call_fails_and_does_not_hang():
    with pytest.raises(RuntimeError, match="under eventlet"):
        background.submit(asyncio.sleep(0))
