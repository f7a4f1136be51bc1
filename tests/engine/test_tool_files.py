import base64
import io
import json
import os
import tempfile
import threading
from pathlib import Path

import pytest
from django.core.files import File
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage
from django.db import OperationalError
from PIL import Image

from agentenkit import ToolResult, actions, tool
from agentenkit.actions import exports, unsaved_files
from agentenkit.engine.tool_files import ToolFiles
from agentenkit.engine.tool_outcomes import Outcome
from agentenkit.llm.types import Media
from agentenkit.models import Attachment
from agentenkit.testing import ScriptedModel, call, crash, resume
from agentenkit.transitions import redactions
from agentenkit.transitions.change import lock_thread
from tests.support.console import make_operator
from tests.support.engine import agent_with, said
from tests.support.users import client_for, make_user
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def stored(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    return lambda: [path for path in tmp_path.rglob("*") if path.is_file()]


def png():
    image = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(image, "PNG")
    return image.getvalue()


def returning(*files, final=False, **options):
    """Each file is a name and its content."""

    def export():
        return ToolResult("Here.", files=[ContentFile(data, name=name) for name, data in files], final=final)

    return tool(export, **options)


def run_once(agent, user=None):
    with ScriptedModel(call("export"), "Done") as model:
        run = agent.run("Go", user=user)
    return run, model.requests[-1]


def told(request):
    return "\n".join(text for role, text in said(request) if role == "tool")


CSV = ("a.csv", b"city\nBonn")


def test_the_model_and_the_person_get_the_files(user):
    agent = agent_with(returning(("chart.png", png()), CSV, ("<b>.bin", bytes(range(256)))))
    run, request = run_once(agent, user)
    assert [part.name for part in request.turns[-1].parts if isinstance(part, Media)] == ["chart.png"]
    assert "city\nBonn" in told(request)
    assert "The user was given the file" in told(request)
    chart, table, binary = run.files
    assert (chart.read(), table.read(), binary.media_type) == (png(), CSV[1], "application/octet-stream")
    assert not run.messages.filter(role="system").exists()

    client = client_for(user)
    page = client.get(f"/chat/?thread={run.thread_id}").text
    assert f'{chart.pk}/?preview" alt="chart.png"' in page
    assert "&lt;b&gt;.bin" in page
    history = client.get(f"/api/agent/history?threadId={run.thread_id}").json()
    image, download, _binary = history["entries"][1]["parts"][2:]
    assert (image["type"], download["name"]) == ("image", "a.csv")
    assert client.get(download["file"]).content == CSV[1]
    assert client_for(make_user()).get(download["file"]).status_code == 404
    assert str(table.pk) in client_for(make_operator()).get(f"/admin/agentenkit/thread/{run.thread_id}/change/").text
    exported = json.loads("".join(exports.as_json(exports.thread_record(run.thread))))
    assert [file["name"] for file in exported["messages"][1]["toolCalls"][0]["files"]][1] == "a.csv"
    assert base64.b64encode(CSV[1]).decode() in [file["base64"] for file in exported["attachments"]]


def test_a_temporary_file_may_be_gone_when_the_tool_has_returned():
    @tool
    def export():
        with tempfile.NamedTemporaryFile() as file:
            file.write(b"Bonn")
            return ToolResult(files=File(file, name="a.txt"))

    assert [file.read() for file in run_once(agent_with(export))[0].files] == [b"Bonn"]


@pytest.mark.parametrize("fault", ["size", "storage"])
def test_a_file_that_cannot_be_kept_is_named_and_the_call_stands(fault, user, configure, monkeypatch, stored):
    if fault == "size":
        configure(MAX_UPLOAD_BYTES=3)
    else:
        monkeypatch.setattr(FileSystemStorage, "_save", lambda *arguments: open("/nowhere/x"))  # noqa: PTH123, SIM115
    run, request = run_once(agent_with(returning(CSV)), user)
    assert (run.calls.get().result, run.files, stored()) == ("Here.", [], [])
    assert '"a.csv" was left out' in told(request)
    assert "“a.csv” is too large or could not be stored" in client_for(user).get(f"/chat/?thread={run.thread_id}").text


def test_an_atomic_tool_that_is_rolled_back_and_repeated_leaves_one_file(monkeypatch, stored):
    write, errors = Outcome.write, [OperationalError("database is locked")]

    def fail_once(*arguments):
        write(*arguments)
        if errors:
            raise errors.pop()

    monkeypatch.setattr(Outcome, "write", fail_once)
    run, _request = run_once(agent_with(returning(CSV, atomic=True)))
    assert (errors, len(run.files), Attachment.objects.count(), len(stored())) == ([], 1, 1, 1)


def test_a_result_that_comes_too_late_leaves_no_file(monkeypatch, stored):
    store, may_go_on = ToolFiles.store, threading.Event()
    monkeypatch.setattr(ToolFiles, "store", lambda *arguments: (store(*arguments), may_go_on.wait(30))[0])
    run, _request = run_once(agent_with(returning(CSV, idempotent=True, timeout=0.05)))
    eventually(lambda: len(stored()) == 2)
    may_go_on.set()
    eventually(lambda: not stored())
    assert (run.text, run.files) == ("Done", [])


@pytest.mark.parametrize("at", ["tool_returned", "tool_committed"])
def test_a_crash_leaves_each_file_once(at, stored):
    with ScriptedModel(call("export"), "Done"):
        run = resume(crash(agent_with(returning(CSV, idempotent=True)).enqueue("Go"), at=at))
    assert (len(run.files), len(stored())) == (1, 1)


def test_the_cleanup_deletes_what_a_killed_worker_wrote(stored):
    run, _request = run_once(agent_with(returning(CSV)))
    ToolFiles(run.thread).store([ContentFile(b"lost", name="b.txt")], "export")
    unsaved_files.delete()
    assert len(stored()) == 3
    for path in stored():
        os.utime(path, (0, 0))
    unsaved_files.delete()
    assert stored() == [Path(run.files[0].file.path)]


@pytest.mark.parametrize("final", [False, True])
def test_a_subagents_files_reach_the_person_once_and_go_with_a_redaction(final, user, stored):
    helper = agent_with(returning(CSV, final=final))
    steps = [call(helper.name, task="Export"), call("export"), *([] if final else ["Made."]), "Done"]
    with ScriptedModel(*steps) as model:
        run = agent_with(helper).run("Go", user=user)
    assert ("Bonn" in told(model.requests[-1])) == final
    [file] = run.files
    assert client_for(user).get(f"/chat/?thread={run.thread_id}").text.count(str(file.pk)) == 1
    with lock_thread(run.thread_id) as change:
        redactions.redact(change, run.thread.calls.get(name="export").message)
    assert (stored(), [each.files for each in run.thread.calls.all()]) == ([], [[], []])


def test_deleting_the_thread_deletes_them(user, stored):
    run, _request = run_once(agent_with(returning(CSV)), user)
    actions.delete_thread(user, run.thread_id)
    assert stored() == []
