"""Any ordinary callable and docstring makes a tool, or is refused with a hint that helps."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Annotated

import pytest
from asgiref.sync import sync_to_async
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from pydantic import BaseModel, Field

from agentenkit import Agent, RunContext, tool
from agentenkit.testing import ScriptedModel, call
from tests.support.engine import agent_with, results


def find(client: object, number: int) -> int:
    """Find it.

    Args:
        client: Not for the model.
        number: The order's.
    """
    return number


def plain(number: int) -> int:
    """Find it.

    :param number: The order's.
    """
    return number


class Shop:
    def method(self, number: int):
        return number

    @classmethod
    def of_class(cls, number: int):
        return number

    @tool
    def decorated(self, ctx: RunContext, number: int):
        return number

    @tool
    @classmethod
    def decorated_of_class(cls, number: int):
        return number

    @tool
    @staticmethod
    def decorated_static(number: int):
        return number


@dataclass
class FindOrder:
    client: object = None

    async def __call__(self, number: int):
        return number


@pytest.mark.parametrize(
    ("made", "name"),
    [
        (tool(functools.partial(find, None)), "find"),
        (tool(functools.partial(find, client=None)), "find"),
        (tool(functools.update_wrapper(functools.partial(find, None), find)), "find"),
        (tool(functools.cache(functools.partial(find, client=None)), name="cached"), "cached"),
        (tool(functools.cache(plain)), "plain"),
        (tool(sync_to_async(plain)), "plain"),
        (tool(Shop().method), "method"),
        (tool(Shop.of_class), "of_class"),
        (tool(FindOrder()), "find_order"),
        (Shop().decorated, "decorated"),
        (Shop.decorated_of_class, "decorated_of_class"),
        (Shop.decorated_static, "decorated_static"),
    ],
)
def test_a_callable_offers_only_what_the_model_should_give(made, name):
    assert (made.name, [*made.schema["properties"]], made.invoke(None, {"number": "7"})) == (name, ["number"], 7)
    assert made.description == ("Find it." if name in ("find", "plain", "cached") else "")


@pytest.mark.django_db
def test_an_agents_own_method_gets_the_agent():
    class Greeter(Agent):
        name = "greeter_with_a_method"

        class Person(BaseModel):
            name: str

        @tool
        @transaction.atomic
        def greet(self, person: Person):
            return f"{self.name} greets {person.name}"

        tools = [greet]

    with ScriptedModel(call("greet", person={"name": "Ada"}), "Done") as model:
        Greeter.run("Go")
    assert (results(model.requests[1])[0].text, run_checks(tags=["agentenkit"])) == (f"{Greeter.name} greets Ada", [])


def test_a_method_that_is_listed_without_an_instance_is_reported():
    agent_with(Shop.decorated)
    assert ["from an instance" in message.hint for message in run_checks(tags=["agentenkit"])] == [True]


def test_a_postponed_annotation_may_name_a_local_class():
    class Local(BaseModel):
        size: int

    def measure(box: Local): ...

    assert tool(measure).validate({"box": {"size": 1}}) == {"box": Local(size=1)}


def test_a_text_in_an_annotation_describes_its_parameter():
    def count(number: Annotated[int, "How many."]): ...

    assert tool(count).schema["properties"]["number"]["description"] == "How many."


def hidden(*args, **kwargs): ...
def view(request): ...
def options(**more: int): ...
def by_position(number: int, /): ...
def keyword_ctx(*, ctx: RunContext): ...
def misspelled(number: functools.nothing): ...


@pytest.mark.parametrize(
    ("function", "given", "hint"),
    [
        (Shop.method, {}, "from an instance"),
        (Shop, {}, "Pass an instance"),
        (Shop.decorated, {}, "Use @tool once"),
        (lambda: 1, {}, "name="),
        (lambda number: 1, {"name": "one"}, "with `def`"),
        (hidden, {}, "functools.wraps"),
        (view, {}, "ctx.user"),
        (options, {}, "take a dict"),
        (by_position, {}, "Remove the `/`"),
        (keyword_ctx, {}, "Put ctx first"),
        (misspelled, {}, "Import or define"),
        (max, {}, "function of your own"),
        (functools.partial(plain, other=1), {}, "function of your own"),
        (FindOrder(), {"atomic": True}, "with `def`"),
    ],
)
def test_any_other_is_refused_with_a_hint(function, given, hint):
    with pytest.raises(ImproperlyConfigured, match=f"HINT: .*{hint}"):
        tool(function, **given)


AFTER = "Never guess a number.\n\nReturns:\n    The status.\n\nNote:\n    number: Not a parameter's note."
STYLES = {
    "google": "Args:\n    number (int): The order's,\n        in full.\n    why: For the log.",
    "flat": "Arguments:\nnumber: The order's,\n    in full.\nwhy -- For the log.",
    "markdown": "## Parameters\n\n- `number`: The order's,\n  in full.\n- **why**: For the log.",
    "numpy": "Parameters\n----------\nnumber : int\n    The order's,\n    in full.\nwhy : str\n    For the log.",
    "sphinx": ":param int number: The order's,\n    in full.\n:param why: For the log.\n:type why: str",
    "epydoc": "@param number: The order's,\n    in full.\n@param why: For the log.",
}


def described(docstring):
    def check(number: int, why: str = "", mode: Annotated[str, Field(description="Own.")] = ""): ...

    check.__doc__ = docstring
    made = tool(check)
    return made.description, [each.get("description") for each in made.schema["properties"].values()]


@pytest.mark.parametrize("style", STYLES)
def test_a_docstring_reaches_the_model_whole(style):
    notes = ["The order's,\nin full.", "For the log.", "Own."]
    assert described(f"Check it.\n\n{STYLES[style]}\n\n{AFTER}") == (f"Check it.\n\n{AFTER}", notes)


def test_a_section_that_follows_without_indentation_is_no_parameter():
    docstring = "Args:\nnumber: The order's.\nReturns:\nnumber: The refund's."
    assert described(docstring) == ("Returns:\nnumber: The refund's.", ["The order's.", None, "Own."])


@pytest.mark.parametrize(
    "docstring",
    [
        "Args:\n    renamed: Stale, but the author's.\n    mode: More.",
        "Args:\n    None at all",
        "Parameters\n----------\n\nSee Also\n--------\nnumber",
        ":param:\n:returns: 查询结果",
    ],
)
def test_what_is_no_note_on_a_parameter_stays_in_the_description(docstring):
    assert described(f"Check it.\n\n{docstring}") == (f"Check it.\n\n{docstring}", [None, None, "Own."])
