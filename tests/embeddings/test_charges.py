import pytest
from django.db import transaction

from agentenkit import Agent, Network, tool
from agentenkit.actions import usage
from agentenkit.embeddings import Embedder, EmbeddingFailed
from agentenkit.models import Counter, LedgerEntry, Step
from agentenkit.testing import ScriptedModel, call
from tests.embeddings.conftest import error
from tests.support.users import client_for, make_user
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(transaction=True)
embedder = Embedder("embed", name="handbook")


def counted():
    return sum(Counter.objects.filter(key__startswith="t").values_list("used", flat=True))


def test_indexing_is_priced_and_shown_in_usage(server):
    embedder.embed_documents(["a"] * 20)
    assert usage.summed_by("agent", LedgerEntry.objects.all()) == [usage.Usage("handbook", 1, 200, micros=4)]
    client = client_for(make_user(is_staff=True, is_superuser=True))
    for group in usage.GROUPS:
        assert ">200<" in client.get(f"/admin/agentenkit/usagereport/?by={group}").content.decode()


def test_a_budget_stops_it_and_a_failure_costs_nothing(server):
    server.use(budgets=[{"PER": "site", "TOKENS": 100}], OPTIONS={"batch_size": 1})
    server.refuse = lambda texts: error(400) if texts == ["bad"] else None
    with pytest.raises(EmbeddingFailed):
        embedder.embed_documents(["bad"])
    with pytest.raises(EmbeddingFailed) as raised:
        embedder.embed_documents(["x" * 75] * 5)
    assert (raised.value.code, len(raised.value.vectors), counted()) == ("billing", 3, 30)


def test_a_money_budget_refuses_an_unknown_price_but_not_a_free_function(server, django_assert_num_queries):
    budgets = [{"PER": "site", "COST": 1}]
    server.use("openai:unlisted", budgets)
    with pytest.raises(EmbeddingFailed, match="no known price"):
        embedder.embed_query("a")
    with django_assert_num_queries(0):
        Embedder(lambda texts: [[1]]).embed_documents(["a"])
    server.use(lambda texts: [[1]], budgets, PRICES={"INPUT": 3})
    embedder.embed_query("x" * 40)
    assert LedgerEntry.objects.get().cost_micros == 30


def test_a_rollback_does_not_undo_the_charge(server):
    server.use(budgets=[{"PER": "user", "TOKENS": 100}])
    user = make_user()
    with transaction.atomic():
        embedder.embed_query("a", user=user)
        transaction.set_rollback(True)
    eventually(lambda: LedgerEntry.objects.filter(user=user).exists())
    assert counted() == 10


@pytest.mark.parametrize("atomic", [False, True])
def test_a_query_in_a_tool_is_charged_to_its_run(server, atomic):
    @tool(atomic=atomic)
    def look_up():
        """Searches."""
        return embedder.embed_query("a")

    class Member(Agent):
        name = "embedding_member"
        tools = [look_up]
        budgets = [{"PER": "user", "TOKENS": 100_000}]

    class Team(Network):
        name = "embedding_team"
        agents = [Member]

        def route(self, ctx):
            return None if ctx.agents_run else Member

    user = make_user()
    with ScriptedModel(call("look_up"), "Done"):
        run = Team.run("Hi", user=user)
    step = eventually(lambda: Step.objects.filter(kind="embedding").first())
    assert (step.run, step.run.user, step.agent, step.input_tokens) == (run, user, Member.name, 10)
    run.thread.refresh_from_db()
    assert counted() == usage.of_runs([run])[run.pk].tokens == run.thread.input_tokens + run.thread.output_tokens
