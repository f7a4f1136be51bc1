"""Attempts, fallbacks and tenants' models, against a real HTTP server."""

import pytest
from django.core import serializers

from agentenkit import RunFailed
from agentenkit.llm.types import ModelFailure
from agentenkit.models import Event, Message, Run, Step, Thread, ToolCall
from agentenkit.testing import ScriptedModel, call
from tests.support.engine import agent_with, transcript
from tests.support.models import script

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _quick(configure):
    configure(RETRY_SECONDS=0.01, STALL_SECONDS=1)


def steps():
    return list(Step.objects.order_by("seq").values_list("status", flat=True))


@pytest.mark.parametrize("fault", [500, 503, "cut", "stall"])
def test_a_passing_fault_is_retried_with_no_doubled_text(fault):
    run = agent_with().run(script({"text": "one two three four", "fault": fault, "times": 1}))
    assert (transcript(run.thread)[1:], steps()) == ([("assistant", "one two three four")], ["failed", "done"])


def test_retry_after_is_honoured(mock_model):
    prompt = script({"text": "Hi", "fault": 429, "times": 1})
    agent_with().run(prompt)
    first, second = mock_model.requests(prompt)
    assert second["started"] - first["ended"] >= 1


def test_a_stream_that_is_always_cut_never_completes_and_half_a_call_never_runs():
    with pytest.raises(RunFailed, match="broke off"):
        agent_with().run(script({"calls": [{"name": "add", "args": {"a": 1}}], "fault": "cut"}))
    assert (steps(), ToolCall.objects.count(), Message.objects.count()) == (["failed"] * 3, 0, 1)


def test_fallbacks_follow_three_attempts(configure, settings):
    first = settings.AGENTENKIT["MODELS"]["default"] | {"FALLBACKS": ["spare"]}
    configure(MODELS={"default": first, "spare": ScriptedModel("From the spare")})
    assert agent_with().run(script({"fault": 500})).text == "From the spare"
    assert steps() == ["failed", "failed", "failed", "done"]


@pytest.mark.parametrize(("status", "code"), [(400, "model_rejected"), (401, "model_credentials")])
def test_a_refusal_fails_at_once_in_plain_words(configure, settings, status, code):
    configure(MODELS={"default": settings.AGENTENKIT["MODELS"]["default"] | {"FALLBACKS": [ScriptedModel()]}})
    with pytest.raises(RunFailed) as failed:
        agent_with().run(script({"fault": status}))
    run = failed.value.run
    assert (run.error_code, steps()) == (code, ["failed"])
    assert ("scripted fault" in run.error_detail, "scripted fault" in run.error) == (True, False)


def test_a_content_refusal_fails_at_once():
    with ScriptedModel(ModelFailure("content", "filtered")), pytest.raises(RunFailed, match="declined to answer"):
        agent_with().run("Go")


def test_a_tenants_model_serves_everything_and_is_never_stored(configure, mock_model):
    site = ScriptedModel()
    configure(MODELS={"default": site, "small": site})
    tenant = {"MODEL": "openai-chat:tenant", "BASE_URL": mock_model.url, "API_KEY": "tenant-secret"}
    helper = agent_with(model="small")
    agent = agent_with(helper, model_titles=True, get_model=lambda self, ctx: tenant)
    agent.run(script({"calls": [{"name": helper.name, "args": {"task": "Help"}}]}, "Done"))
    assert list(Step.objects.values_list("model", flat=True)) == ["openai-chat:tenant"] * 4
    rows = [row for model in (Thread, Run, Step, Message, ToolCall, Event) for row in model.objects.all()]
    assert "tenant-secret" not in serializers.serialize("json", rows)


@pytest.mark.parametrize(
    "given", [{"MODEL": "openai:gpt-4o"}, {"MODEL": "openai:gpt-4o", "API_KEY": "k", "FALLBACKS": ["default"]}]
)
def test_a_tenants_model_never_falls_back_to_the_sites_key(given):
    with ScriptedModel(), pytest.raises(RunFailed) as failed:
        agent_with(get_model=lambda self, ctx: given).run("Go")
    assert (failed.value.reason, steps()) == ("no_model", [])


def test_an_unforeseen_error_shows_no_traceback():
    with ScriptedModel([call("x"), KeyError("secret")]), pytest.raises(RunFailed) as failed:
        agent_with().run("Go")
    run = failed.value.run
    assert (run.error, "secret" in run.error_detail) == ("Something went wrong on our side.", True)
    assert (steps(), run.thread.live) == (["abandoned"], {})
