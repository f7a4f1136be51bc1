import threading

import pytest

from agentenkit import tool
from agentenkit.engine.tool_attempts import abandoned
from agentenkit.models import Worker
from agentenkit.testing import ScriptedModel, call
from agentenkit.worker import watchdog
from tests.support.engine import agent_with
from tests.support.waiting import eventually


@pytest.mark.django_db(transaction=True)
def test_too_many_tools_past_their_timeout_make_a_worker_stuck_until_they_end(monkeypatch):
    release = threading.Event()

    @tool(idempotent=True, timeout=0.05)
    def hang():
        release.wait(30)

    monkeypatch.setattr(watchdog, "MAX_ABANDONED_TOOLS", len(abandoned()) + 2)
    with ScriptedModel([call("hang")] * 2, "Done"):
        agent_with(hang).run("Go")
    cause = watchdog.Watchdog(lambda: None).cause
    assert cause() == Worker.Stuck.TOOLS
    release.set()
    eventually(lambda: not cause())
