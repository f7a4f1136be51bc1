"""Publishing, and what runs then get."""

import threading
import uuid

import pytest
from django.core import checks
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from agentenkit import Network, Refused, testing, tool
from agentenkit.contrib.evals.models import Release, Version
from agentenkit.contrib.evals.versions import publishing, releases
from agentenkit.models import AuditRecord, Thread
from agentenkit.testing import ScriptedModel, call
from tests.contrib.evals.versions import MODELS, make_publisher, publish, seen, told
from tests.support.console import TENANTS, make_operator
from tests.support.engine import agent_with, in_thread

pytestmark = pytest.mark.django_db


@pytest.fixture
def operator():
    return make_publisher()


@pytest.fixture
def agent():
    return agent_with(tool(lambda: "Done", name="act", approval=True), instructions="Code", models=["smart"])


def test_the_code_holds_until_a_draft_is_published_and_each_rollback_undoes_one_step(operator, agent):
    publishing.save_draft(operator, agent.name, "", "Unpublished")
    assert told(agent) == "Code"
    publish(operator, agent, "Second")
    publish(operator, agent, "Third")
    publishing.withdraw(operator, agent.name, "", seen=2)
    for expected in ["Code", "Third", "Second"]:
        assert told(agent) == expected
        publishing.roll_back(operator, agent.name, "", seen=seen(agent))
    assert told(agent) == "Code"
    with pytest.raises(Refused, match="nothing to roll back"):
        publishing.roll_back(operator, agent.name, "", seen=seen(agent))
    records = AuditRecord.objects.filter(actor=operator.pk).order_by("pk")
    done = ["drafted", "drafted", "published", "drafted", "published", "withdrawn", *["rolled_back"] * 3]
    assert [record.action for record in records] == [f"version_{each}" for each in done]


def test_a_run_keeps_its_version_across_a_crash_a_wait_and_a_publication(operator, agent, user):
    publish(operator, agent, "First")
    with ScriptedModel(call("act"), "Done") as model:
        run = testing.crash(agent.enqueue("Go", user=user), at="answer_committed")
        publish(operator, agent, "Second")
        testing.resume(run)
        publishing.withdraw(operator, agent.name, "", seen=2)
        testing.approve(run, user)
    assert ({request.instructions for request in model.requests}, run.versions) == ({"First"}, {agent.name: "v1"})


def test_a_rollback_reaches_runs_that_were_queued_before_it(operator, agent):
    publish(operator, agent, "Bad")
    run = agent.enqueue("Go")
    publishing.roll_back(operator, agent.name, "", seen=1)
    with ScriptedModel("Hi") as model:
        testing.finish(run)
    assert (model.requests[0].instructions, run.versions) == ("Code", {})


def test_a_share_takes_only_new_threads_and_changing_it_moves_none(operator, agent):
    def threads():
        return [Thread(id=uuid.UUID(int=number), created_at=timezone.now()) for number in range(2000)]

    def taken(some):
        release = releases.current(agent.name, "")
        return [thread for thread in some if release.version_for(thread) == version]

    old = threads()
    version = publish(operator, agent, "New", share=10)
    first = threads()
    chosen = taken(first)
    publishing.publish(operator, version, seen=1, share=60)
    assert (taken(old), taken(first)) == ([], chosen)
    assert (len(chosen), len(taken(threads()))) == (pytest.approx(200, abs=60), pytest.approx(1200, abs=100))
    thread = agent.import_history([])
    thread.pk = next(each.pk for each in taken(threads()))
    Thread.objects.bulk_create([thread])
    assert [told(agent, thread=thread) for _turn in range(2)] == ["New", "New"]
    publishing.roll_back(operator, agent.name, "", seen=2)
    assert told(agent, thread=thread) == "Code"


def test_a_network_and_its_members_cost_one_query_and_a_subagent_one_more(operator):
    helper = agent_with(instructions="Code")
    member = agent_with(helper, instructions="Code")
    network = agent_with(base=Network, agents=[member], route=lambda self, ctx: None if ctx.turn_count else member)
    publish(operator, member, "Member")
    publish(operator, helper, "Helper")
    steps = call(helper.name, task="Help"), "Helped", "Hi"
    with ScriptedModel(*steps) as model, CaptureQueriesContext(connection) as queries:
        network.run("Go")
    assert [request.instructions for request in model.requests] == ["Member", "Helper", "Member"]
    assert sum("_evals_" in query["sql"] for query in queries) == 2


def test_a_model_that_left_the_settings_falls_back_to_the_codes(operator, agent, configure):
    def used():
        with ScriptedModel("Hi") as model:
            agent.run("Go")
        return model.requests[0].model.options["user"], model.requests[0].instructions

    configure(MODELS=MODELS)
    publish(operator, agent, "New", model="smart")
    draft = publishing.save_draft(operator, agent.name, "", "Newer", model="smart")
    assert used() == ("smart", "New")
    configure(MODELS={"default": MODELS["default"]})
    assert used() == ("default", "New")
    with pytest.raises(Refused, match="not on offer"):
        publishing.publish(operator, draft, seen=1)


def test_a_version_that_changes_only_the_model_follows_the_codes_instructions(operator, agent, configure):
    configure(MODELS=MODELS)
    publish(operator, agent, "Code\r\n", model="smart")
    agent.instructions = "Deployed"
    assert told(agent) == "Deployed"


def test_the_code_keeps_its_choice_of_model_and_its_placeholders(operator, configure):
    configure(MODELS=MODELS)
    agent = agent_with(
        instructions="Greet {name}.",
        models=["smart"],
        get_model=lambda self, ctx: "default",
        get_instructions=lambda self, ctx: self.instructions.format(name="Ada") + " Be safe.",
    )
    with pytest.raises(Refused, match="not on offer"):
        publish(operator, agent, "Greet.", model="smart")
    with pytest.raises(Refused, match=r"fill in \{name}"):
        publish(operator, agent, "Greet {name} kindly.")
    publish(operator, agent, "Say {ctx.user.password} {{ 1 }}.")
    assert told(agent) == "Say {ctx.user.password} {{ 1 }}. Be safe."


def test_a_tenants_version_comes_before_the_sites_and_reaches_no_other(operator, agent, configure):
    publish(operator, agent, "Site")
    assert told(agent, scope="north") == "Site"
    configure(POLICY=TENANTS)
    ours = make_publisher(last_name="north")
    publish(ours, agent, "North", scope="north")
    assert [told(agent, scope=scope) for scope in ("north", "south", "")] == ["North", "Site", "Site"]
    for scope in ("south", ""):
        with pytest.raises(Refused, match="no such agent"):
            publish(ours, agent, "Theirs", scope=scope)
    publishing.roll_back(ours, agent.name, "north", seen=1)
    assert told(agent, scope="north") == "Site"


def test_moderating_gives_no_right_to_publish(operator, agent):
    version, moderator = publish(operator, agent, "New", share=5), make_operator("agentenkit_evals.view_version")
    for attempt in [
        lambda: publishing.save_draft(moderator, agent.name, "", "Mine"),
        lambda: publishing.publish(moderator, version, seen=1),
        lambda: publishing.roll_back(moderator, agent.name, "", seen=1),
        lambda: publishing.withdraw(moderator, agent.name, "", seen=1),
    ]:
        with pytest.raises(Refused) as refusal:
            attempt()
        assert refusal.value.reason == "forbidden"


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("earlier", [0, 1])
def test_of_two_who_publish_at_once_one_is_refused(operator, agent, earlier, monkeypatch):
    if earlier:
        publish(operator, agent, "Earlier")
    drafts = [in_thread(publishing.save_draft, operator, agent.name, "", text) for text in "AB"]
    drafts = [draft.result() for draft in drafts]
    barrier, replace = threading.Barrier(2, timeout=30), publishing._replace

    def together(*args):
        barrier.wait()
        return replace(*args)

    monkeypatch.setattr(publishing, "_replace", together)
    attempts = [in_thread(publishing.publish, operator, draft, seen=earlier) for draft in drafts]
    errors = [attempt.exception() for attempt in attempts]
    assert [error.reason for error in errors if error] == ["conflict"]
    assert Release.objects.get(current=True).live == drafts[errors.index(None)]
    assert Version.objects.count() == 2 + earlier


def test_a_deploy_is_warned_that_a_version_hides_its_change(operator, agent):
    def warned():
        found = checks.run_checks(tags=[checks.Tags.database], databases=["default"])
        return [each.msg for each in found if each.id == "agentenkit.W401"]

    publish(operator, agent, "New", scope="north", share=5)
    assert warned() == []
    agent.instructions = "Deployed"
    assert warned() == [f"The instructions of '{agent.name}' have changed in the code, but north/v1 is published."]
