"""On PostgreSQL, a worker sends its lock with its writes."""

from collections import Counter

import pytest
from django.db import Error, connection
from django.test.utils import CaptureQueriesContext

from agentenkit import actions, tool
from agentenkit.engine import fault_points
from agentenkit.models import Thread
from agentenkit.testing import ScriptedModel, call
from tests.support.databases import TEST_DB
from tests.support.engine import agent_with, in_thread, transcript

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.skipif(TEST_DB != "postgres", reason="SQLite has no round trips"),
]
AWKWARD = "100% of '; -- \\ %s %(a)s $$ é 📦"


@tool
def echo() -> str:
    return AWKWARD


def test_a_tool_step_takes_three_batches_their_commits_and_a_read_of_the_user(configure, monkeypatch, user):
    configure(BUDGETS=[{"PER": "user", "TOKENS": 10**9}])
    monkeypatch.setattr("agentenkit.engine.execution.PAUSES_SECONDS", 60)
    trips = []
    for steps in (1, 2):
        with ScriptedModel(*[call("echo")] * steps, "Done"), CaptureQueriesContext(connection) as queries:
            agent_with(echo).run("Go", user=user)
        trips.append(len(queries))
    assert trips[1] - trips[0] == 7


@pytest.mark.parametrize("point", ["claimed", "model_answered", "answer_committed", "tool_committed"])
def test_a_change_that_came_first_is_kept_and_makes_no_error_in_the_database(monkeypatch, user, point):
    def rename(name, run):
        if name == point:
            in_thread(actions.rename_thread, user, run.thread_id, "Renamed").result()

    def note_errors(execute, *query):
        try:
            return execute(*query)
        except Error as error:
            errors.append(error)
            raise

    errors = []
    monkeypatch.setattr(fault_points, "hooks", [rename])
    with ScriptedModel(call("echo"), AWKWARD), connection.execute_wrapper(note_errors):
        agent_with(echo).run(AWKWARD, user=user)
    thread = Thread.objects.get()
    assert (thread.title, thread.calls.get().result) == ("Renamed", AWKWARD)
    assert transcript(thread) == [("user", AWKWARD), ("assistant", AWKWARD)]
    events = Counter(thread.events.values_list("type", flat=True))
    assert events.total() == thread.seq
    assert [events[name] for name in ("STEP_STARTED", "MESSAGE_APPENDED", "TOOL_CALL_RESULT")] == [2, 3, 1]
    # PostgreSQL would log the statement, and the conversation with it.
    assert errors == []


def test_a_conversation_is_sent_as_parameters_and_never_as_sql(user):
    def note(execute, sql, *rest):
        statements.append(sql)
        return execute(sql, *rest)

    statements = []
    with ScriptedModel(call("echo"), "private answer"), connection.execute_wrapper(note):
        agent_with(echo).run("private question", user=user)
    assert any("agentenkit_insert_message" in sql for sql in statements)
    assert [sql for sql in statements if "private " in sql or "📦" in sql] == []
