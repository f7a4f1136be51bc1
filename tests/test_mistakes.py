"""What an author gets wrong is reported at start-up, with a hint."""

from decimal import Decimal
from typing import Literal

import pytest
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured
from pydantic import BaseModel, SecretStr, create_model

from agentenkit import Network, RunContext, tool
from agentenkit.checks import refuse_to_start_if_wrong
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
    ],
)
def test_an_unusable_tool_is_refused_where_it_is_defined(function, options, problem):
    with pytest.raises(ImproperlyConfigured, match=f"(?s){problem}.*HINT"):
        tool(**options)(function)


class Draft(BaseModel):
    text: str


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
        ({"state_model": dict}, "E108"),
        ({"shared": ["text"]}, "E109"),
        ({"state_model": Draft}, "E110"),
        ({"state_model": create_model("Keys", token=(SecretStr | None, None))}, "E114"),
        ({"base": Network}, "E111"),
        ({"base": Network, "agents": [str]}, "E112"),
    ],
)
def test_a_wrong_agent_is_reported(attributes, check):
    assert found() == set()
    agent_with(**attributes)
    assert found() == {check}


@pytest.mark.parametrize(
    ("keys", "check"),
    [
        ({"MODEL": "openai:gpt-4o"}, "E001"),
        ({"MAX_PROMPT_CHARS": -1}, "E001"),
        ({"MODELS": {"default": "gpt-4o"}}, "E001"),
        ({"MODELS": {"default": {"MODEL": "openai:gpt-4o", "FALLBACKS": ["spare"]}}}, "E001"),
        ({"MODELS": {"default": "mistral:large"}}, "E002"),
        ({"POLICY": "nowhere.Policy"}, "E003"),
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
