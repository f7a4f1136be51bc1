import pytest
from django.utils import timezone

from agentenkit import Network, actions, trials
from agentenkit.contrib.evals.models import Release
from agentenkit.contrib.evals.versions import figures
from agentenkit.models import Thread
from agentenkit.testing import ScriptedModel, call
from tests.contrib.evals.versions import MODELS, make_publisher, page, publish
from tests.support.engine import agent_with
from tests.support.users import client_for

pytestmark = pytest.mark.django_db


@pytest.fixture
def operator(configure):
    configure(MODELS=MODELS)
    return make_publisher()


def turn(agent, user, rating, *steps):
    """Returns its cost."""
    with ScriptedModel(*steps):
        run = agent.run("Go", user=user, scope="north")
    actions.rate(user, run.thread_id, run.messages.order_by("seq").last().pk, rating)
    return Thread.objects.get(pk=run.thread_id).cost_micros


@pytest.mark.parametrize("role", ["subagent", "member"])
def test_a_turn_counts_whole_under_the_version_of_each_agent_that_took_part(operator, user, role):
    since, helper = timezone.now(), agent_with(instructions="Code")
    if role == "subagent":
        parent, helping, alone = agent_with(helper), [call(helper.name, task="Help"), "Helped"], []
    else:
        parent = agent_with(base=Network, agents=[helper, other := agent_with()])
        helping, alone = [call("select_agent", name=helper.name), "Helped"], [call("select_agent", name=other.name)]
    ending = [*alone, "Hi", *[call("done")] * len(alone)]
    before = turn(parent, user, "down", *helping, *ending)
    publish(operator, helper, "New")
    after = turn(parent, user, "up", *helping, *helping, *ending)
    turn(parent, user, "down", *ending)
    expected = {
        "": figures.Figures(runs=1, thumbs_down=1, micros=before),
        "v1": figures.Figures(runs=1, thumbs_up=1, micros=after),
    }
    assert after > before > 0
    for thread in [*Thread.objects.all(), None]:
        assert [figures.by_version(helper.name, scope, since) for scope in ("", "north")] == [expected] * 2
        assert figures.by_version(helper.name, "south", since) == {}
        assert figures.by_version(helper.name, "", timezone.now()) == {}
        if thread:
            thread.delete()


def test_the_page_shows_satisfaction_and_cost_without_trials(operator, user):
    since, agent = timezone.now(), agent_with(instructions="Code")
    turn(agent, user, "down", "Hi")
    publish(operator, agent, "New")
    costs = [turn(agent, user, rating, "Hi") for rating in ("up", "up", "up", "down")]
    with ScriptedModel("Hi"):
        assert trials.run(agent, "Go", trials.Trial()).versions == {agent.name: "v1"}
    new, old = client_for(operator).get(page("agent", agent=agent.name)).context["rows"]
    assert (new["figures"][:3], old["figures"][:3]) == (["4", "0", "75% (3 of 4)"], ["1", "0", "0% (0 of 1)"])
    assert figures.by_version(agent.name, "north", since)["v1"].micros == sum(costs)


@pytest.mark.parametrize("deleted", [False, True])
def test_a_share_is_compared_only_with_threads_that_could_have_got_it(operator, user, monkeypatch, deleted):
    agent = agent_with(instructions="Code")
    turn(agent, user, "down", "Hi")
    version = publish(operator, agent, "New", share=50)
    with ScriptedModel("Hi"):
        agent.run("Again", thread=Thread.objects.get(), user=user)
    for given in (version, None):
        monkeypatch.setattr(Release, "version_for", lambda self, thread, given=given: given)
        turn(agent, user, "up", "Hi")
    if deleted:
        Thread.objects.all().delete()
    context = client_for(operator).get(page("agent", agent=agent.name)).context
    assert [row["figures"][:3] for row in context["share_rows"]] == [["1", "0", "100% (1 of 1)"]] * 2
    assert context["rows"][-1]["figures"][:3] == ["3", "0", "50% (1 of 2)"]
