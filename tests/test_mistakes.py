"""What an author gets wrong is reported at start-up, with a hint."""

import pickle
from datetime import timedelta
from decimal import Decimal
from typing import Generic, Literal, TypeVar

import pytest
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured
from pydantic import BaseModel, InstanceOf, SecretStr, create_model

from agentenkit import Agent, Ask, Network, Policy, RunContext, RunFailed, ToolResult, tool
from agentenkit.actions.cascades import connect_delete_signals
from agentenkit.checks import refuse_to_start_if_wrong
from agentenkit.models import Run
from tests.support.engine import agent_with
from tests.testapp.models import Effect


def found(**options):
    messages = run_checks(tags=["agentenkit"], **options)
    assert all(message.hint for message in messages)
    return {message.id.removeprefix("agentenkit.") for message in messages}


def test_the_signature_and_docstring_are_the_schema():
    @tool
    def refund(ctx: RunContext, amount: Decimal, json: Literal["a", "b"] = "a") -> "Unknown":  # noqa: F821
        """Pay back.

        Args:
            amount: In euros.
        """

    properties = refund.schema["properties"]
    assert (refund.description, [*properties], refund.schema["required"]) == (
        "Pay back.",
        ["amount", "json"],
        ["amount"],
    )
    assert properties["amount"]["description"] == "In euros."
    assert refund.validate({"amount": 19.99}) == {"amount": Decimal("19.99"), "json": "a"}


def untyped(number): ...
def starred(*numbers: int): ...
def row(effect: Effect): ...
def late(number: int, ctx: RunContext): ...
def unknown(number: "Missing"): ...  # noqa: F821
async def coroutine(): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "problem"),
    [
        (untyped, {}, "has no type for number"),
        (starred, {}, "takes \\*numbers"),
        (row, {}, "JSON cannot carry"),
        (late, {}, "ctx after another"),
        (unknown, {}, "unknown type"),
        (generator, {}, "is a generator"),
        (coroutine, {"atomic": True}, "atomic and async"),
        (coroutine, {"retries": 1}, "may not run twice"),
        (coroutine, {"approval": "manager"}, "approval='manager'"),
        (coroutine, {"approval": None}, "approval=None"),
        (coroutine, {"aproval": True}, "no option aproval"),
        (coroutine, {"name": "find order"}, "providers refuse"),
        ("find_order", {}, "is no function"),
        (coroutine, {"approval": coroutine}, "async approval rule"),
        (coroutine, {"timeout": None}, "timeout=None"),
        (coroutine, {"timeout": 0}, "timeout=0"),
        (coroutine, {"timeout": timedelta(days=30)}, "timeout="),
        (coroutine, {"idempotent": True, "retries": "2"}, "retries='2'"),
    ],
)
def test_an_unusable_tool_is_refused_where_it_is_defined(function, options, problem):
    with pytest.raises(ImproperlyConfigured, match=f"(?s){problem}.*HINT"):
        tool(**options)(function)


@pytest.mark.parametrize("choices", ["yes", [("y", "Yes")]])
def test_choices_that_would_show_as_nonsense_are_refused(choices):
    with pytest.raises(TypeError, match="list of texts"):
        Ask("Well?", choices=choices)


@pytest.mark.parametrize("source", ["https://example.com/", {"title": "Manual"}])
def test_a_lone_source_is_one_source(source):
    assert ToolResult("Found", sources=source).sources == [source]


def test_a_failed_run_can_cross_processes():
    failed = pickle.loads(pickle.dumps(RunFailed(Run(error="Too far", error_code="max_steps"))))
    assert (str(failed), failed.reason) == ("Too far", "max_steps")


def test_an_agents_other_bases_hear_of_its_subclasses():
    kind = TypeVar("kind")

    class Typed(Agent, Generic[kind]): ...

    assert Typed[int].__origin__ is Typed


class Draft(BaseModel):
    text: str


class Awaited(Policy):
    async def can_start(self, user, agent, subject): ...


class Server:
    name = "files"

    def list_tools(self, ctx):
        return []


@pytest.mark.parametrize(
    ("attributes", "check"),
    [
        ({"name": "two words"}, "E101"),
        ({"name": "plain"}, "E102"),
        ({"access": "everyone"}, "E103"),
        ({"budgets": [{"PER": "user"}]}, "E104"),
        ({"model": "openai:gpt-4o"}, "E105"),
        ({"tools": [untyped]}, "E106"),
        ({"tools": [tool(coroutine), tool(coroutine)]}, "E107"),
        ({"tools": [Server(), Server()]}, "E107"),
        ({"state_model": dict}, "E108"),
        ({"state_model": create_model("Rows", row=(InstanceOf[Effect] | None, None))}, "E108"),
        ({"output_model": create_model("Early", later=("Undefined", None))}, "E108"),
        ({"shared": ["text"]}, "E109"),
        ({"state_model": Draft}, "E110"),
        ({"state_model": create_model("Keys", token=(SecretStr | None, None))}, "E114"),
        ({"base": Network}, "E111"),
        ({"base": Network, "agents": [str]}, "E112"),
        ({"tools": tool(coroutine)}, "E115"),
        ({"model": {"MODEL": "openai:gpt-4o"}}, "E115"),
        ({"instructions": ("Be brief.",)}, "E115"),
        ({"browser_tools": "highlight"}, "E115"),
        ({"subject_model": "testapp.Effect"}, "E115"),
        ({"max_steps": None}, "E115"),
        ({"before_model": coroutine}, "E116"),
    ],
)
def test_a_wrong_agent_is_reported(attributes, check):
    assert found() == set()
    agent_with(**attributes)
    # It comes before the checks.
    connect_delete_signals()
    assert found() == {check}


@pytest.mark.parametrize("holds", ["agents", "tools"])
@pytest.mark.parametrize(("outer", "inner"), [(False, False), (False, True), (True, False), (True, True)])
def test_browser_tools_that_can_reach_no_model_are_reported(holds, outer, inner):
    middle = agent_with(base=Network, access="", agents=[agent_with(access="", browser_tools=inner)])
    agent_with(base=Network if holds == "agents" else Agent, browser_tools=outer, **{holds: [middle]})
    expected = {"W101"} if inner and not outer else {"W102"} if outer and not inner and holds == "agents" else set()
    assert found() == expected


@pytest.mark.parametrize(
    ("keys", "check"),
    [
        ({"MODEL": "openai:gpt-4o"}, "E001"),
        ({"MAX_PROMPT_CHARS": -1}, "E001"),
        ({"MODELS": {"default": "gpt-4o"}}, "E001"),
        ({"MODELS": {"default": {"MODEL": "openai:gpt-4o", "FALLBACKS": ["spare"]}}}, "E001"),
        ({"MODELS": {"default": "mistral:large"}}, "E002"),
        ({"POLICY": "nowhere.Policy"}, "E003"),
        ({"POLICY": f"{__name__}.Awaited"}, "E003"),
        ({"AUTHENTICATE": f"{__name__}.coroutine"}, "E003"),
        ({"MODELS": {}}, "E105"),
    ],
)
def test_a_wrong_setting_keeps_the_server_from_starting(configure, keys, check):
    configure(**keys)
    assert check in found()
    with pytest.raises(ImproperlyConfigured, match=check):
        refuse_to_start_if_wrong()


def test_workers_need_a_channel_layer_that_reaches_other_processes(settings):
    settings.CELERY_BROKER_URL = "redis://127.0.0.1:9"
    assert found() == {"E004"}


def test_the_deployment_check_knows_the_embedded_worker():
    assert "W001" in found(include_deployment_checks=True)


def test_the_deployment_check_names_the_timeout_that_the_slower_layer_needs(settings):
    settings.CHANNEL_LAYERS = {"default": {"BACKEND": "channels_redis.core.RedisChannelLayer"}}
    messages = run_checks(tags=["agentenkit"], include_deployment_checks=True)
    assert "socket_timeout" in next(each.hint for each in messages if each.id == "agentenkit.W004")


@pytest.mark.django_db
def test_two_servers_of_one_name_from_a_hook_fail_the_run():
    with pytest.raises(RunFailed) as failed:
        agent_with(get_tools=lambda self, ctx: [Server(), Server()]).run("Go")
    assert "are named 'files'" in failed.value.run.error_detail
