from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pytest
from django.contrib.auth.models import AnonymousUser
from django.db import OperationalError
from django.utils import translation
from pydantic import BaseModel

from agentenkit import Refused, RunContext, RunFailed, access, actions, feed, testing, tool
from agentenkit.llm.types import Reply
from agentenkit.models import Message, Pause, Step
from agentenkit.parts import Text
from agentenkit.testing import ScriptedModel, call
from tests.support.engine import agent_with, results, said
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db
tenant = ContextVar("tenant", default="")


def test_hooks_shape_the_request(user):
    def before_model(self, ctx, request):
        request.turns[-1].parts.append(Text("(be brief)"))

    agent = agent_with(
        get_scope=lambda self, user, subject: f"shop-{subject.key}",
        get_instructions=lambda self, ctx: f"{ctx.thread.scope} {ctx.subject.name} {ctx.user.pk}",
        get_tools=lambda self, ctx: [tool(lambda: 1, name="late")],
        get_history=lambda self, ctx, turns: turns[-1:],
        before_model=before_model,
        subject_model=Effect,
    )
    with ScriptedModel("One", "Two") as model:
        first = agent.run("First", user=user, subject=Effect.objects.create(name="order", key="7"))
        agent.run("Second", user=user, thread=first.thread)
    request = model.requests[1]
    assert (request.instructions, [each.name for each in request.tools]) == (f"shop-7 order {user.pk}", ["late"])
    (_role, about), *window = said(request)
    assert (about.endswith(": order 7]"), window) == (True, [("user", "Second"), ("user", "(be brief)")])
    with pytest.raises(Refused, match="needs a subject"):
        agent.enqueue("Go")


def test_what_after_model_takes_out_is_never_shown(user):
    agent = agent_with(after_model=lambda self, ctx, reply: Reply([Text("[hidden]")]))
    run = agent.enqueue("Go", user=user)
    follower = feed.Follower(user, run.thread_id, feed.Cursor(0))
    with ScriptedModel("The secret"):
        assert testing.finish(run).text == "[hidden]"
    assert not any(isinstance(update, feed.Delta) for update in follower.catch_up())
    assert run.thread.events.filter(type="MESSAGE_APPENDED").last().data["streamed"] is False


@pytest.mark.parametrize("hook", ["before_model", "after_model"])
@pytest.mark.parametrize(("error", "code"), [(Refused("No.", reason="policy"), "policy"), (KeyError(), "error")])
def test_a_guard_that_refuses_or_fails_ends_the_run(hook, error, code):
    def guard(self, ctx, value):
        raise error

    with ScriptedModel(*["Hi"] * (hook == "after_model")), pytest.raises(RunFailed) as failed:
        agent_with(**{hook: guard}).run("Go")
    assert (failed.value.reason, Message.objects.count()) == (code, 1)
    assert Step.objects.filter(output_tokens__gt=0, estimated=False).count() == (hook == "after_model")


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("ending", ["COMPLETED", "CANCELLED", "FAILED"])
def test_observers_hear_everything_once_and_cannot_harm(user, ending):
    ended, heard = [], []
    agent = agent_with(
        tool(lambda: 1, name="ask", approval=True),
        on_run_end=lambda self, ctx: (ended.append(ctx.run.status), 1 / 0),
        on_event=lambda self, ctx, event: (heard.append(event.type), 1 / 0),
    )
    with ScriptedModel(call("ask"), *{"COMPLETED": ["Done"], "CANCELLED": [], "FAILED": [KeyError()]}[ending]):
        run = agent.run("Go", user=user)
        run.stop() if ending == "CANCELLED" else testing.approve(run, user)
    assert (run.status, ended) == (ending, [ending])
    assert heard[:5] == ["STATE_CHANGE", "STEP_STARTED", "MESSAGE_APPENDED", "TOOL_CALL", "INPUT_REQUIRED"]


@pytest.mark.django_db(transaction=True)
def test_around_step_and_the_senders_language_reach_tools_and_subagents():
    @contextmanager
    def around_step(self, ctx):
        token = tenant.set("shop")
        yield
        tenant.reset(token)

    @tool
    async def where(ctx: RunContext):
        return f"{tenant.get()} {translation.get_language()} {ctx.user == AnonymousUser()}"

    child = agent_with(where, get_instructions=lambda self, ctx: tenant.get())
    with translation.override("fr"):
        run = actions.send(
            access.Visitor("key"), "Go", agent=agent_with(child, access="anyone", around_step=around_step).name
        )
    with ScriptedModel(call(child.name, task="Look"), call("where"), "There", "Done") as model:
        testing.finish(run)
    assert (model.requests[1].instructions, results(model.requests[2])[0].text) == ("shop", "shop fr True")


def test_a_paused_tool_is_neither_offered_nor_run():
    Pause.objects.create(kind="tool", name="pay")
    with ScriptedModel(call("pay"), "Sorry") as model:
        agent_with(tool(lambda: 1 / 0, name="pay")).run("Go")
    assert (model.requests[0].tools, results(model.requests[1])[0].text) == ([], "This tool is paused.")


@pytest.mark.django_db(transaction=True)
def test_a_guard_that_waits_for_the_database_costs_no_second_call(user):
    errors = [OperationalError("database is locked")]

    def after_model(self, ctx, reply):
        if errors:
            raise errors.pop()

    with ScriptedModel("Once"):
        assert agent_with(after_model=after_model).run("Go").text == "Once"


@pytest.mark.django_db(transaction=True)
def test_a_run_whose_thread_is_deleted_has_ended(user):
    ended = []
    run = agent_with(on_run_end=lambda self, ctx: ended.append(ctx.run.status)).enqueue("Go", user=user)
    actions.delete_thread(user, run.thread_id)
    assert ended == ["CANCELLED"]


def test_a_field_of_the_state_that_goes_from_1_to_true_has_changed(user):
    class State(BaseModel):
        by_hook: Any = 1
        by_client: Any = 1

    def get_instructions(self, ctx):
        ctx.state.by_hook = True
        return ""

    agent = agent_with(
        state_model=State, shared=["by_client"], writable=["by_client"], get_instructions=get_instructions
    )
    with ScriptedModel("Done"):
        thread = agent.run("Go", user=user).thread
    actions.set_state(user, thread.pk, value={"by_client": True})
    thread.refresh_from_db()
    assert [type(value) for value in thread.state.values()] == [bool, bool]
