"""Fills a database with runs in each state. `snapshot.py` runs this file with a release's code."""

import base64
import json
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

from django.utils import timezone

from agentenkit import send_event, testing
from agentenkit.models import Run
from tests.agents.upgrade import Clerk, Desk
from tests.support.models import call, script
from tests.support.users import client_for, make_user
from tests.testapp.models import Effect

FILE = "Grüße from an attached file"


def fill():
    """Gives each run's id, and what the JSON API said of its thread, by a name for its state."""
    user = make_user(username="customer")
    manager = make_user("testapp.approve_refund", username="manager")
    client = client_for(user)

    def send(*steps, **fields):
        body = {"agent": Clerk.name, "prompt": script(*steps), **fields}
        answer = client.post("/api/agent/run", body, content_type="application/json").json()
        return Run.objects.get(pk=answer["runId"])

    def run(*steps, agent=Clerk, **options):
        return testing.finish(agent.enqueue(script(*steps), user=user, **options))

    def approved(run):
        testing.pending(run).respond(manager)
        return run

    file = {"url": f"data:text/plain;base64,{base64.b64encode(FILE.encode()).decode()}", "name": "note.txt"}
    refund, done = call("refund", amount="12.50"), "All done."
    first = testing.approve(run(refund, "Refunded."), manager, arguments={"amount": "10"})
    replaced = str(first.messages.get(role="user").pk)
    steps = [call("look_up", number=7) | {"reasoning": "Let me think."}, call("remember", text="Likes tea"), done]
    stopped = run(refund, done)
    stopped.stop()
    send_event("upgrade.paid", key=1, data={"paid": "early"})
    runs = {
        "finished": testing.finish(send(*steps, attachments=[file])),
        "edited": testing.finish(send(done, threadId=str(first.thread_id), editMessageId=replaced)),
        "about a subject": run(done, subject=Effect.objects.create(name="subject"), scope="north"),
        "finished subagent": run(call("upgrade_helper", task=script("Helped.")), done),
        "failed": run({"fault": 400}),
        "stopped": stopped,
        "approval": run(refund, done),
        "approval in a network": run(refund, done, agent=Desk),
        "approval in a subagent": run(call("upgrade_helper", task=script(refund, "Helped.")), done),
        "question": run(call("ask_colour"), done),
        "interrupted": run(call("post_letter"), done),
        "event": run(call("await_payment", invoice=2), done),
        "event in a scope": run(call("await_payment", invoice=3), done, scope="north"),
        "event that came early": send(call("await_payment", invoice=1), done),
        "approved": approved(run(refund, done)),
        "crashed": testing.crash(approved(run(refund, done)), at="tool_starting"),
        "scheduled": Clerk.enqueue(script(done), user=user, run_at=timezone.now() + timedelta(days=1)),
    }
    return {
        name: {"run": str(run.pk), "history": client.get("/api/agent/history", {"threadId": run.thread_id}).json()}
        for name, run in runs.items()
    }


def write(path):
    # A worker's name is stored, and begins with its machine's.
    with patch("socket.gethostname", return_value="sample"):
        Path(path).write_text(json.dumps(fill(), ensure_ascii=False) + "\n")
