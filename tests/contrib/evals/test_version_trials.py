"""Trying a draft in a chat, on the cases and on real turns."""

from datetime import timedelta

import pytest
from django.contrib import admin
from django.urls import path
from django.utils import timezone

from agentenkit import Refused, actions, testing, tool, trials
from agentenkit.contrib.evals import inline
from agentenkit.contrib.evals.models import Case, Evaluation
from agentenkit.contrib.evals.versions import access, publishing
from agentenkit.models import AuditRecord, Run, Thread
from agentenkit.testing import FunctionModel, ScriptedModel, call
from tests.contrib.evals.case_support import make_case
from tests.contrib.evals.versions import MODELS, make_publisher, page, publish
from tests.support.console import TENANTS, make_operator
from tests.support.engine import agent_with
from tests.support.users import client_for
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db

# A site with no chat page.
urlpatterns = [path("admin/", admin.site.urls)]


@tool
def pay() -> str:
    Effect.objects.create(name="pay")
    return "Paid"


@pytest.fixture
def operator():
    return make_publisher()


@pytest.fixture
def agent():
    return agent_with(pay, instructions="Code", models=["smart"])


def press(operator, version, button, **fields):
    form = {"through": version.agent, "repeat": 1, "size": 20, "max_cost": 5, button: ""} | fields
    return client_for(operator).post(page("show", version.pk), form)


def evaluated(answer=lambda request: request.instructions):
    """Does a worker's job, and returns the baseline and the candidate."""
    with FunctionModel(answer):
        for evaluation in Evaluation.objects.order_by("created_at"):
            inline.work_on(evaluation)
    candidate = Evaluation.objects.exclude(baseline=None).get()
    return candidate.baseline, candidate


def real_turn(agent, user, prompt, **options):
    with ScriptedModel(call("pay"), "Done"):
        return agent.run(prompt, user=user, **options)


def test_a_chat_gets_the_draft_and_has_no_effects(operator, agent, configure):
    configure(MODELS=MODELS)
    publish(operator, agent, "Published")
    draft = publishing.save_draft(operator, agent.name, "", "Draft", model="smart")
    shown = client_for(operator).get(press(operator, draft, "chat").url).text
    assert f"has no effects. A new chat would be a real one. ({agent.name}: v2)" in shown
    with ScriptedModel(call("pay"), "Done") as model:
        testing.finish(actions.send(operator, "Pay", thread_id=Thread.objects.get().pk))
    assert (model.requests[0].instructions, model.requests[0].model.options["user"]) == ("Draft", "smart")
    assert not Effect.objects.exists()
    assert AuditRecord.objects.filter(action="version_tried", target=f"{agent.name} v2").exists()


def test_a_chat_closes_for_someone_who_may_no_longer_publish(operator, agent):
    address = press(operator, publishing.save_draft(operator, agent.name, "", "Draft"), "chat").url
    thread = Thread.objects.get()
    queued = actions.send(operator, "What are your instructions?", thread_id=thread.pk)
    assert "has no effects" in client_for(operator).get(address).text
    operator.user_permissions.remove(*operator.user_permissions.filter(codename="publish_version"))
    operator = type(operator).objects.get(pk=operator.pk)
    assert "has no effects" not in client_for(operator).get(address).text
    with pytest.raises(Refused, match="not yours to see"):
        actions.send(operator, "And now?", thread_id=thread.pk)
    assert list(thread.runs.all()) == [queued]


def test_a_chat_that_cannot_be_had_says_why(operator, settings):
    closed = publishing.save_draft(operator, agent_with(access=None).name, "", "Draft")
    assert "You have no access to this agent" in press(operator, closed, "chat").text
    about = publishing.save_draft(operator, agent_with(subject_model=Effect).name, "", "Draft")
    assert "This agent needs a subject" in press(operator, about, "chat").text
    settings.ROOT_URLCONF = __name__
    assert "This site has no chat page" in press(operator, closed, "chat").text
    assert not Thread.objects.exists()


def test_a_chat_borrows_the_subject_of_a_thread_of_its_own_tenant(operator, user):
    agent = agent_with(pay, subject_model=Effect)
    runs = [real_turn(agent, user, "Go", subject=Effect.objects.create(), scope=each) for each in ("north", "south")]
    press(operator, publishing.save_draft(operator, agent.name, "north", "Draft"), "chat")
    chat = Thread.objects.get(trial="chat")
    assert (chat.subject, chat.scope) == (runs[0].thread.subject, "north")


@pytest.mark.parametrize("published", ["Code", "Published"])
def test_the_cases_compare_the_draft_with_what_is_published(operator, agent, published):
    if published != "Code":
        publish(operator, agent, published)
    draft = publishing.save_draft(operator, agent.name, "", "Draft")
    assert "has no cases yet" in press(operator, draft, "cases").text
    make_case(agent=agent.name, expect={"contains": ["Draft"]})
    address = press(operator, draft, "cases").url
    # A publication in between changes neither side.
    publish(operator, agent, "Meanwhile")
    results = [side.results.get() for side in evaluated()]
    assert [(each.passed, each.run.text) for each in results] == [(False, published), (True, "Draft")]
    assert "No clear difference" in client_for(operator).get(address).text
    assert address.replace("&", "&amp;") in client_for(operator).get(page("show", draft.pk)).text


def test_a_subagents_draft_is_tried_through_its_parent(operator, agent):
    def answer(request):
        is_first = request.instructions == "Parent" and len(request.turns) == 1
        return call(agent.name, task="Help") if is_first else request.instructions

    parent = agent_with(agent, instructions="Parent")
    make_case(agent=parent.name)
    press(operator, publishing.save_draft(operator, agent.name, "", "Draft"), "cases", through=parent.name)
    assert [side.results.get().run.descendants.get().text for side in evaluated(answer)] == ["Code", "Draft"]


def test_the_sample_has_only_last_weeks_real_turns_and_runs_no_tool(operator, agent, user):
    def answer(request):
        return call("pay") if request.instructions == "Code" and len(request.turns) == 1 else "Done"

    draft = publishing.save_draft(operator, agent.name, "", "Never pay")
    old = real_turn(agent, user, "Old")
    Run.objects.filter(pk=old.pk).update(created_at=timezone.now() - timedelta(days=8))
    with ScriptedModel("Hi"):
        trials.run(agent, "Tried", trials.Trial())
    assert "no turns of the last seven days" in press(operator, draft, "sample").text
    for number in range(3):
        real_turn(agent, user, f"Recent {number}")
    press(operator, draft, "sample", size=2)
    baseline, candidate = evaluated(answer)
    assert (baseline.counts().passed, candidate.counts().failed, Effect.objects.count()) == (2, 2, 4)
    assert [(case.name[:6], case.listed) for case in Case.objects.all()] == [("Recent", False)] * 2


@pytest.mark.parametrize("button", ["cases", "sample"])
def test_a_tenant_tries_only_its_own(agent, user, configure, button):
    for scope in ("north", "south"):
        real_turn(agent, user, scope, scope=scope)
        make_case(scope, agent=agent.name, scope=scope)
    configure(POLICY=TENANTS)
    ours = make_publisher(last_name="north")
    press(ours, publishing.save_draft(ours, agent.name, "north", "Draft"), button)
    assert [side.results.get().case.name for side in evaluated()] == ["north", "north"]


@pytest.mark.parametrize("missing", [access.PUBLISH, *access.EVALUATE])
def test_evaluating_needs_each_permission(operator, agent, user, missing):
    real_turn(agent, user, "Go"), make_case(agent=agent.name)
    draft = publishing.save_draft(operator, agent.name, "", "Draft")
    lacking = make_operator(access.VIEW, access.PUBLISH, *access.EVALUATE, without=[missing])
    assert [press(lacking, draft, button).status_code for button in ("cases", "sample")] == [403, 403]
