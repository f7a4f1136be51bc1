"""What a tool writes through `ctx.subject`, `ctx.user` and its own transactions counts exactly once."""

import threading
import time
from contextlib import suppress
from dataclasses import replace

import pytest
from django.contrib.auth import get_user_model
from django.db import OperationalError, connection, transaction

from agentenkit import RunContext, RunFailed, ToolError, actions, testing, tool
from agentenkit.engine.tool_attempts import Attempt
from agentenkit.models import Run, Thread
from agentenkit.testing import ScriptedModel, call
from tests.support.databases import TEST_DB
from tests.support.engine import agent_with, in_thread, results, transcript
from tests.support.models import call as mock_call
from tests.support.models import script
from tests.support.waiting import eventually
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db(transaction=True)
GONE = "What this conversation is about no longer exists."


@pytest.fixture(autouse=True)
def _quick_retries(configure):
    configure(RETRY_SECONDS=0.01)


@pytest.fixture
def account():
    return Effect.objects.create(name="account", value=100)


def balance(account):
    return Effect.objects.get(pk=account.pk).value


def add_ten(ctx):
    ctx.subject.value += 10
    ctx.subject.save()
    ctx.user.first_name += "x"
    ctx.user.save()


def test_an_attempt_that_was_rolled_back_leaves_nothing_for_the_next(user, account):
    faults = [OperationalError("database is locked")]

    @tool(atomic=True)
    def credit(ctx: RunContext):
        add_ten(ctx)
        if faults:
            raise faults.pop()

    with ScriptedModel(call("credit"), "Done"):
        run = agent_with(credit).run("Go", user=user, subject=account)
    user.refresh_from_db()
    assert (run.calls.get().attempt, balance(account), user.first_name) == (2, 110, "x")


@pytest.mark.parametrize("together", [False, True], ids=["in two steps", "in one step"])
def test_what_a_failed_tool_saved_reaches_neither_the_next_tool_nor_the_hooks(user, account, together):
    @tool(atomic=True)
    def refuse(ctx: RunContext):
        add_ten(ctx)
        raise ToolError("No.")

    @tool
    def touch(ctx: RunContext):
        ctx.subject.save()
        ctx.user.save()

    agent = agent_with(refuse, touch, get_instructions=lambda self, ctx: f"{ctx.subject.value}{ctx.user.first_name}")
    calls = [call("refuse"), call("touch")]
    with ScriptedModel(*[calls] if together else calls, "Done") as model:
        agent.run("Go", user=user, subject=account)
    user.refresh_from_db()
    assert (balance(account), user.first_name) == (100, "")
    assert {request.instructions for request in model.requests} == {"100"}


@pytest.mark.parametrize("options", [{"atomic": True}, {"idempotent": True}, {}], ids=str)
def test_calls_of_one_step_all_count_and_hooks_see_them(user, account, options):
    agent = agent_with(tool(add_ten, **options), get_instructions=lambda self, ctx: str(ctx.subject.value))
    with ScriptedModel([call("add_ten")] * 5, "Done") as model:
        agent.run("Go", user=user, subject=account)
    user.refresh_from_db()
    assert (balance(account), user.first_name, model.requests[1].instructions) == (150, "xxxxx", "150")


@pytest.mark.parametrize("options", [{"idempotent": True}, {}], ids=str)
def test_calls_that_run_side_by_side_do_not_undo_each_others_saves_of_the_user(user, options):
    all_began, one_at_a_time = threading.Barrier(3, timeout=30), threading.Lock()

    def rename(ctx: RunContext, field: str):
        all_began.wait()
        with one_at_a_time:
            setattr(ctx.user, field, "new")
            ctx.user.save()

    fields = ["first_name", "last_name", "email"]
    with ScriptedModel([call("rename", field=field) for field in fields], "Done"):
        agent_with(tool(rename, **options)).run("Go", user=user)
    assert get_user_model().objects.values_list(*fields).get(pk=user.pk) == ("new",) * 3


def test_a_tool_does_not_undo_what_the_host_saved_while_the_model_answered(user, account):
    def answer(request):
        in_thread(Effect.objects.update, value=500).result()
        return call("add_ten")

    with ScriptedModel(answer, "Done"):
        agent_with(tool(add_ten, atomic=True)).run("Go", user=user, subject=account)
    assert balance(account) == 510


@pytest.mark.skipif(TEST_DB != "postgres", reason="SQLite has one writer")
def test_atomic_tools_of_two_threads_take_turns_with_their_subject(account):
    first_has_read, go_on = threading.Event(), threading.Event()

    @tool(atomic=True)
    def credit(ctx: RunContext):
        ctx.subject.value += 10
        if not first_has_read.is_set():
            first_has_read.set()
            go_on.wait(30)
        ctx.subject.save()

    def one_waits():
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted")
            return cursor.fetchone()

    agent = agent_with(credit)
    runs = [in_thread(agent.run, script(mock_call("credit"), "Done"), subject=account)]
    first_has_read.wait(30)
    runs.append(in_thread(agent.run, script(mock_call("credit"), "Done"), subject=account))
    eventually(lambda: one_waits() or runs[1].done())
    go_on.set()
    assert ([run.result().text for run in runs], balance(account)) == (["Done", "Done"], 120)


@pytest.mark.parametrize("options", [{"atomic": True}, {}], ids=str)
def test_a_tool_may_delete_its_threads_subject_and_the_person_is_told(user, account, options):
    def close(ctx: RunContext):
        ctx.subject.delete()
        return "Closed."

    tools = [tool(close, **options), tool(add_ten, **options)]
    agent = agent_with(*tools, subject_model=Effect, get_instructions=lambda self, ctx: ctx.subject.name)
    with ScriptedModel("Hello", [call("close"), call("add_ten")], "It is closed.") as model:
        other = agent.run("Hello", user=user, subject=account)
        run = agent.run("Close it", user=user, subject=account)
    closed, credited = results(model.requests[2])
    assert (closed.text, credited.failed, "no longer exists" in credited.text) == ("Closed.", True, True)
    assert transcript(run.thread)[-1] == ("assistant", "It is closed.")
    assert not Effect.objects.exists()
    assert not Thread.objects.filter(pk=other.thread_id).exists()


@pytest.mark.parametrize("what", ["user", "thread"])
def test_an_atomic_tool_may_delete_what_its_run_cannot_outlive(user, what):
    @tool(atomic=True)
    def leave(ctx: RunContext):
        Effect.objects.create(name="left")
        getattr(ctx, what).delete()

    with ScriptedModel(call("leave")), pytest.raises(RunFailed) as failed:
        agent_with(leave).run("Go", user=user)
    assert (failed.value.reason, Effect.objects.count(), Run.objects.count()) == ("thread_deleted", 1, 0)
    assert get_user_model().objects.exists() == (what != "user")


def test_an_atomic_tool_whose_thread_someone_else_deleted_leaves_nothing(user):
    def delete_thread(point, run):
        if point == "tool_starting":
            in_thread(Thread.objects.all().delete).result()

    agent = agent_with(tool(lambda: Effect.objects.create(name="late").pk, name="late", atomic=True))
    with ScriptedModel(call("late")), pytest.MonkeyPatch.context() as patch, suppress(RunFailed):
        patch.setattr("agentenkit.engine.fault_points.hooks", [delete_thread])
        agent.run("Go", user=user)
    eventually(lambda: not any(thread.name == "agentenkit-tool" for thread in threading.enumerate()))
    assert not Effect.objects.exists()


def begin_in_sql():
    with connection.cursor() as cursor:
        cursor.execute("BEGIN")


OPENERS = {
    "atomic block": lambda: transaction.atomic().__enter__(),
    "no autocommit": lambda: transaction.set_autocommit(False),
    "BEGIN": begin_in_sql,
}


@pytest.mark.parametrize(
    ("opener", "options"), [*((name, {}) for name in OPENERS), ("atomic block", {"atomic": True})], ids=str
)
def test_a_tool_that_leaves_a_transaction_open_fails_and_operators_are_told_why(opener, options):
    def careless():
        OPENERS[opener]()
        Effect.objects.create(name="lost")
        return "Saved."

    with ScriptedModel(call("careless"), "Sorry") as model:
        run = agent_with(tool(careless, **options)).run("Go")
    assert (results(model.requests[1])[0].failed, run.text, Effect.objects.count()) == (True, "Sorry", 0)
    assert "left a database transaction open" in run.calls.get().error_detail


def test_a_tool_that_commits_by_hand_succeeds():
    @tool
    def careful():
        transaction.set_autocommit(False)
        Effect.objects.create(name="kept")
        transaction.commit()

    with ScriptedModel(call("careful"), "Done"):
        assert (agent_with(careful).run("Go").calls.get().status, Effect.objects.count()) == ("done", 1)


@pytest.mark.parametrize("opener", OPENERS)
def test_a_run_never_completes_without_the_write_of_a_hook_that_left_a_transaction_open(opener):
    def get_instructions(self, ctx):
        OPENERS[opener]()
        return Effect.objects.create(name="hook").name

    queued = agent_with(get_instructions=get_instructions).enqueue(script("Hello"))
    in_thread(testing.finish, queued).result(30)
    assert (Run.objects.get().status, Effect.objects.count()) == ("FAILED", 0)


def close_case(ctx: RunContext):
    ctx.subject.delete()
    return "Closed."


def test_a_subagent_may_delete_the_subject_and_the_person_is_told(user):
    helper = agent_with(tool(close_case, atomic=True), description="Closes.")
    agent = agent_with(helper, subject_model=Effect)
    with ScriptedModel(call(helper.name, task="Close it"), call("close_case"), "Closed it."):
        run = testing.finish(actions.send(user, "Go", agent=agent.name, subject=Effect.objects.create(name="a")))
    assert not Effect.objects.exists()
    assert (run.status, run.error_code, transcript(run.thread)[-1]) == ("COMPLETED", "", ("system", GONE))


def test_a_crash_after_deleting_the_subject_does_not_fail_the_run(user):
    agent = agent_with(tool(close_case, atomic=True), subject_model=Effect)
    with ScriptedModel(call("close_case")):
        run = actions.send(user, "Go", agent=agent.name, subject=Effect.objects.create(name="a"))
        run = testing.resume(testing.crash(run, at="tool_committed"))
    assert (run.status, run.error_code) == ("COMPLETED", "")


def test_a_plain_tool_does_not_undo_an_atomic_tools_write_to_the_user(user):
    @tool(atomic=True)
    def credit(ctx: RunContext):
        ctx.user.first_name += "x"
        ctx.user.save()

    @tool
    def rename(ctx: RunContext):
        time.sleep(0.5)
        ctx.user.last_name = "Sam"
        ctx.user.save()

    with ScriptedModel([call("credit"), call("rename")], "Done"):
        agent_with(credit, rename).run("Go", user=user)
    user.refresh_from_db()
    assert (user.first_name, user.last_name) == ("x", "Sam")


@pytest.mark.parametrize("first", [{"atomic": True}, {}], ids=["saved", "failed"])
def test_a_slow_remote_tool_does_not_carry_a_user_from_one_tool_to_the_next(user, account, first):
    saved = threading.Event()

    def remote(ctx: RunContext):
        saved.wait(30)

    def rename(ctx: RunContext):
        ctx.user.first_name = "x"
        if not first:
            raise ToolError("No.")
        ctx.user.save()

    def touch(ctx: RunContext):
        ctx.user.save()
        saved.set()

    agent = agent_with(replace(tool(remote), source="mcp"), tool(rename, **first), tool(touch))
    with ScriptedModel([call("remote"), call("rename"), call("touch")], "Done"):
        agent.run("Go", user=user, subject=account)
    user.refresh_from_db()
    assert user.first_name == ("x" if first else "")


def test_a_tool_does_not_overtake_an_atomic_tool_that_waits_for_its_turn(user):
    @tool(idempotent=True)
    def read(ctx: RunContext):
        return f"<{ctx.user.first_name}>"

    @tool(atomic=True)
    def rename(ctx: RunContext):
        ctx.user.first_name = "x"
        ctx.user.save()

    with ScriptedModel([call("read"), call("rename"), call("read")], "Done") as model:
        agent_with(read, rename).run("Go", user=user)
    assert [result.text for result in results(model.requests[1])][::2] == ["<>", "<x>"]


def test_a_tool_that_ends_while_the_next_reads_its_user_keeps_its_write(user, monkeypatch):
    has_read, attempts, reload = threading.Event(), [], Attempt._reload

    def reload_slowly(attempt):
        reload(attempt)
        attempts.append(attempt)
        if len(attempts) == 2:
            has_read.set()
            eventually(lambda: attempts[0].done)

    def rename(ctx: RunContext, field: str):
        has_read.wait(30)
        setattr(ctx.user, field, "new")
        ctx.user.save()

    monkeypatch.setattr(Attempt, "_reload", reload_slowly)
    fields = ["first_name", "last_name"]
    with ScriptedModel([call("rename", field=field) for field in fields], "Done"):
        agent_with(tool(rename)).run("Go", user=user)
    assert get_user_model().objects.values_list(*fields).get(pk=user.pk) == ("new", "new")
