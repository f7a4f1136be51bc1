"""What a model is given when code starts a run: a long prompt, files, the subject and the date."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.core.files import File
from django.core.files.base import ContentFile
from django.utils import timezone

from agentenkit import Refused, RunFailed, actions, testing
from agentenkit.llm.types import Media, ModelFailure
from agentenkit.models import Attachment, Run
from agentenkit.testing import ScriptedModel, call
from tests.engine.test_guards import CARD, scrubbers
from tests.support.engine import agent_with, said
from tests.support.files import PNG
from tests.support.models import script
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db


def test_only_the_model_limits_a_prompt_from_code(user):
    agent, prompt = agent_with(), "word " * 20_000
    with ScriptedModel("Read") as model:
        assert agent.run(prompt).text == "Read"
    assert said(model.requests[0]) == [("user", prompt)]
    with ScriptedModel(ModelFailure("context_length", "Too long")), pytest.raises(RunFailed, match="too long"):
        agent.run(prompt)
    for refused in (lambda: actions.send(user, prompt, agent=agent.name), lambda: agent.enqueue(prompt * 101)):
        with pytest.raises(Refused, match="the limit is"):
            refused()


@pytest.mark.parametrize("later", [False, True])
def test_files_reach_the_model_and_the_host_s_are_left_as_they_were(tmp_path, later):
    agent = agent_with()
    agent.enqueue("", attachments=[ContentFile(PNG, name="first.png")])
    field, blank, text = Attachment.objects.get().file, Attachment().file, ContentFile("Grüße", name="a/note.txt")
    (tmp_path / "open.txt").write_text("Half read")
    with (tmp_path / "open.txt").open("rb") as opened, ScriptedModel("Seen") as model:
        opened.read(4)
        run_at = timezone.now() + timedelta(days=1) if later else None
        testing.finish(agent.enqueue("Look", attachments=[field, blank, text, File(opened)], run_at=run_at))
        assert (field.closed, opened.read()) == (True, b"Half read")
    prompt, image, note, other = model.requests[0].turns[0].parts
    assert (prompt.text, isinstance(image, Media), image.data) == ("Look", True, PNG)
    assert note.text.endswith('"note.txt":]\nGrüße')
    assert other.text.endswith("Half read")


def test_a_wrong_file_is_refused_and_a_repeat_stores_none(configure):
    configure(MAX_UPLOAD_BYTES=100)
    agent = agent_with()
    for data, problem in [(b"\0", "not a kind of file"), (b"x" * 101, "larger than")]:
        with pytest.raises(Refused, match=problem):
            agent.run("Look", attachments=[ContentFile(data, name="a")])
    with pytest.raises(TypeError, match="Django File"):
        agent.enqueue("Look", attachments=["/etc/hostname"])
    for _ in range(2):
        agent.enqueue("Look", attachments=[ContentFile(PNG)], idempotency_key="once")
    assert (Run.objects.count(), Attachment.objects.count()) == (1, 1)


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_the_provider_gets_the_subject_and_the_sender_s_date_and_each_request_extends_the_last(mock_model, user, zone):
    agent, case = agent_with(instructions="Be brief."), Effect.objects.create(name="Broken printer")
    prompts, thread, days = [script("One"), script("Two")], None, {datetime.now(ZoneInfo(zone)).date()}
    for prompt in prompts:
        with timezone.override(zone):
            run = actions.send(user, prompt, agent=agent.name, subject=case, thread_id=thread)
        thread = testing.finish(run).thread_id
    days.add(datetime.now(ZoneInfo(zone)).date())
    first, second = (mock_model.requests(prompt)[0]["body"]["messages"] for prompt in prompts)
    assert first[0]["content"].startswith("Be brief.")
    assert f"effect with the key {case.pk}: Broken printer" in str(first)
    assert any(f"{day}, in the time zone {zone}" in str(first) for day in days)
    assert second[: len(first)] == first or len(days) > 1


@scrubbers
def test_hooks_say_more_or_nothing_and_guards_see_the_subject_also_for_a_subagent(scrubber):
    helper = agent_with(description="Helps.", describe_date=lambda self, ctx: "")
    agent = agent_with(helper, describe_subject=lambda self, ctx: "", **scrubber)
    with ScriptedModel(call(helper.name, task="Help"), "Helped", "Done") as model:
        agent.run("Go", subject=Effect.objects.create(name=f"Card {CARD}"))
    own, helpers, _last = model.requests
    assert (said(own), helpers.date) == ([("user", "Go")], "")
    assert "Card" in said(helpers)[0][1]
    assert CARD not in str(said(helpers))
