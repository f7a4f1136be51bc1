import json
import threading

import pytest
from django.contrib.auth.models import AnonymousUser

from agentenkit import Refused, actions, memory
from agentenkit.access import Visitor
from agentenkit.actions import data, moderation
from agentenkit.context.run_context import Context
from agentenkit.memory import Memories, Store, records
from agentenkit.models import Memory, Message, ToolCall
from agentenkit.testing import ScriptedModel, call, crash, finish, resume
from tests.memory.using import recall, use
from tests.support.engine import agent_with, in_thread
from tests.support.users import make_user

pytestmark = pytest.mark.django_db


@pytest.fixture
def agent():
    return agent_with(Memories())


def test_a_fact_is_remembered_recalled_in_another_thread_and_forgotten(agent, user):
    key = json.loads(use(agent, user, "remember", text="Is allergic to peanuts.").text)["id"]
    kept = Memory.objects.get()
    assert (str(kept.pk), kept.run.thread, kept.run.user) == (key, kept.thread, user)
    assert recall(agent_with(Memories()), user, "PEANUTS") == ["Is allergic to peanuts."]
    card = ToolCall.objects.get(name="recall")
    assert (card.private, card.display) == (True, "Found 1 memory.")
    use(agent, user, "forget", memory_id=key)
    assert recall(agent, user, "peanuts") == []


def test_memory_is_off_until_an_agent_asks_for_it(user):
    assert "no tool of that name" in use(agent_with(), user, "remember", text="Likes tea.").text


def test_visitors_and_runs_without_a_user_have_no_memory():
    agent = agent_with(Memories(), access="anyone", budgets=[])
    with ScriptedModel("Hi", "Hi") as model:
        agent.run("Hello")
        finish(actions.send(Visitor("key", "127.0.0.1"), "Hello", agent=agent.name))
    assert [request.tools for request in model.requests] == [[], []]
    assert not memory.of(AnonymousUser())


def test_other_users_and_other_scopes_can_neither_recall_nor_forget_it(agent, user):
    use(agent, user, "remember", scope="acme", text="Likes tea.")
    key = str(Memory.objects.get().pk)
    for who, scope in [(make_user(), "acme"), (user, "globex"), (user, "")]:
        assert recall(agent, who, "tea", scope) == recall(agent, who, "", scope) == []
        use(agent, who, "forget", scope=scope, memory_id=key)
    assert recall(agent, user, "tea", "acme") == ["Likes tea."]
    use(agent, user, "remember", scope="globex", text="Likes tea.")
    assert Memory.objects.count() == 2


@pytest.mark.parametrize("point", ["tool_starting", "tool_returned", "tool_committed"])
def test_a_crash_doubles_nothing_and_asks_nobody(agent, user, point):
    with ScriptedModel(call("remember", text="Likes tea."), "Noted"):
        assert resume(crash(agent.enqueue("I like tea", user=user), at=point)).text == "Noted"
    assert Memory.objects.get().text == "Likes tea."


def test_search_matches_any_word_and_ranks(agent, user):
    for text in ["Drinks green tea daily", "Has a green bicycle", "Lives in Köln", "Writes from ana@example.com"]:
        use(agent, user, "remember", text=text)
    assert recall(agent, user, "green,tea coffee") == ["Drinks green tea daily", "Has a green bicycle"]
    assert recall(agent, user, "bicycle green") == ["Has a green bicycle", "Drinks green tea daily"]
    assert recall(agent, user, "köln?") == ["Lives in Köln"]
    assert recall(agent, user, "ana@example.com") == ["Writes from ana@example.com"]
    assert recall(agent, user, "gree") == []


@pytest.mark.parametrize("noise", ['"', "' & '", "NOT", "* OR (", "\\", "text:", "!|<->:*", "%s", "\x00", "_", "a/b'c"])
def test_a_query_is_words_and_never_syntax(agent, user, noise):
    use(agent, user, "remember", text="Likes tea")
    assert recall(agent, user, noise) == []
    assert recall(agent, user, f"{noise} tea {noise}") == ["Likes tea"]


def test_recall_gives_ten_and_without_a_query_the_newest(agent, user):
    for number in range(12):
        Memory.objects.create(user=user, text=f"Fact {number}")
    assert recall(agent, user, "") == [f"Fact {number}" for number in range(11, 1, -1)]
    assert len(recall(agent, user, "fact")) == 10


@pytest.mark.parametrize("text", [" ", "x" * 1001])
def test_a_memory_is_bounded_in_size(agent, user, text):
    assert "1 to 1000 characters" in use(agent, user, "remember", text=text).text
    assert not Memory.objects.exists()


def test_a_full_memory_refuses_more_and_drops_nothing(agent, user):
    Memory.objects.bulk_create(Memory(user=user, text=str(number)) for number in range(499))
    assert [use(agent, user, "remember", text=text).failed for text in ["Last", "Last", "More"]] == [False, False, True]
    assert Memory.objects.count() == 500
    assert not use(agent, user, "remember", scope="other", text="More").failed


@pytest.mark.django_db(transaction=True)
def test_calls_at_the_same_time_keep_to_the_limit(agent, user, monkeypatch):
    monkeypatch.setattr(records, "MAX_MEMORIES", 2)
    run, together = agent.enqueue("Go", user=user), threading.Barrier(4, timeout=30)
    ctx = Context.of(run, run.thread)

    def keep(text):
        Memory.objects.count()
        together.wait()
        return records.create(ctx, text)

    failures = [each.exception(30) for each in [in_thread(keep, text) for text in "abcd"]]
    assert sum(isinstance(failure, Refused) for failure in failures) == Memory.objects.count() == 2


class Listening(Store):
    def __init__(self):
        self.held = {}

    def add(self, memory):
        self.held[memory.pk] = memory.text

    def remove(self, memory):
        del self.held[memory.pk]

    def search(self, user, scope, query, limit):
        return list(self.held)


def redact(user):
    operator = make_user("agentenkit.moderate_thread", "agentenkit.read_transcript", is_staff=True)
    said = Message.objects.get(role="user", sender=user)
    moderation.redact(operator, said.thread_id, said.pk)


@pytest.mark.parametrize("delete", [memory.forget_all, data.erase_user, lambda user: user.delete(), redact])
def test_every_way_to_delete_reaches_the_store(user, delete, django_capture_on_commit_callbacks):
    store = Listening()
    agent = agent_with(Memories(store))
    use(agent, user, "remember", text="Likes tea.")
    use(agent, make_user(), "remember", text="Likes coffee.")
    with django_capture_on_commit_callbacks(execute=True):
        delete(user)
    assert list(store.held.values()) == [Memory.objects.get().text] == ["Likes coffee."]


def test_a_memory_outlives_its_thread(agent, user):
    use(agent, user, "remember", text="Likes tea.")
    actions.delete_thread(user, Memory.objects.get().thread_id)
    assert recall(agent, user, "tea") == ["Likes tea."]


def test_a_careless_store_leaks_nothing(user):
    agent = agent_with(Memories(Listening()))
    use(agent, make_user(), "remember", text="Likes coffee.")
    use(agent, user, "remember", text="Likes tea.")
    assert recall(agent, user, "anything") == ["Likes tea."]


def test_a_stores_ids_are_held_to_the_limit_and_those_of_no_row_are_ignored(user):
    store = Listening()
    agent = agent_with(Memories(store))
    store.held = {"no-uuid": ""} | {Memory.objects.create(user=user, text=str(at)).pk: "" for at in range(12)}
    assert recall(agent, user, "anything") == [str(at) for at in range(10)]
