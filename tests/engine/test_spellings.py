"""A model's harmless spellings are read, the ambiguous ones go back to it, and the card shows what runs."""

import json
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, RootModel

from agentenkit import actions, testing, tool
from agentenkit.definitions.tools import Tool
from agentenkit.engine import reply_spelling
from agentenkit.parts import Call
from agentenkit.testing import ScriptedModel
from tests.support.engine import agent_with, results
from tests.support.users import client_for
from tests.ui.test_cards import page, submit

LONG = "12345678901234567.890"


class Address(BaseModel):
    city: str
    zip_code: str = ""
    fee: Decimal = Decimal(0)


@tool
def ship(
    to: Address | None = None,
    tags: list[str] = (),
    count: int = 1,
    note: str | None = None,
    day: date | None = None,
    speed: Literal["slow", "next_day", "1"] = "slow",
    gift: bool = False,
    price: Decimal | None = None,
    either: float | str = 0,
    pair: tuple[str, int] = ("", 0),
    mixed: list[int] | list[str] = (),
    grid: list[list[str]] = (),
    stops: list[Address] = (),
    notify: Literal["none", "all"] = "all",
    unit: Literal["mW", "kW"] = "kW",
    weight: float = 0,
): ...


def read(arguments, name="ship", tool=ship):
    return reply_spelling._call(Call("1", name, arguments), {tool.name: tool})


BONN = {"to": {"city": "Bonn"}}
READ = {
    r'{"to": "{\"city\": \"Bonn\"}"}': BONN,
    r'"{\"to\": {\"city\": \"Bonn\"}}"': BONN,
    """{"to": "{'city': 'Bonn'}"}""": BONN,
    '```json\n{"to": {"city": "Bonn"}}\n```': BONN,
    '{to: {"city": "Bonn",}, // where\n}': BONN,
    '{}{"to": {"city": "Bonn"}}': BONN,
    '{"to": {"city": "Bonn"}}{"to": {"city": "Bonn"}}<|call|>': BONN,
    '[{"to": {"city": "Bonn"}}]': BONN,
    '{"name": "ship", "arguments": {"to": {"city": "Bonn"}}}': BONN,
    '{"properties": {"To": {"city": "Bonn"}}}': BONN,
    '{"to": {"city": "Bonn", "zipCode": 53111}}': {"to": {"city": "Bonn", "zip_code": "53111"}},
    r'{"tags": "[\"a\", 2]", "pair": [1, "2"]}': {"tags": ["a", "2"], "pair": ["1", 2]},
    '{"tags": "urgent", "note": 1.10}': {"tags": ["urgent"], "note": "1.10"},
    """{'gift': True, 'note': 'it\\'s "True", }', 'day': None}""": {
        "gift": True,
        "note": 'it\'s "True", }',
        "day": None,
    },
    '{"note": "two\nlines"}': {"note": "two\nlines"},
    '{"count": "5", "gift": "false", "speed": "Next day"}': {"count": 5, "gift": False, "speed": "next_day"},
    '{"count": null, "tags": "", "day": "", "to": "null", "price": "None"}': {"day": None, "to": None, "price": None},
    f'{{"price": {LONG}, "either": 1.10}}': {"price": LONG, "either": 1.1},
    '{"price": 12345678901234567890}': {"price": "12345678901234567890"},
    '{"notify": "None"}': {"notify": "none"},
    r'{"stops": "{\"city\": \"Bonn\"}"}': {"stops": [{"city": "Bonn"}]},
    '{"type": "function", "name": "ship", "parameters": {"to": {"city": "Bonn"}}}': BONN,
    "null": {},
    '{"": {}}': {},
}


@pytest.mark.parametrize("written", READ)
def test_what_can_mean_only_one_thing_is_read(written):
    arguments = json.loads(read(written).arguments)
    assert json.dumps(arguments) == json.dumps(READ[written])
    ship.validate(arguments)


@pytest.mark.parametrize(
    "written",
    [
        r'{"note": "{\"city\": \"Bonn\"}"}',
        '{"note": "null", "either": "5", "mixed": ["1"], "price": 19.99}',
        '{"tags": "a, b"}',
        '{"tags": "北京、上海"}',
        '{"grid": ["a", "b"]}',
        '{"stops": {}}',
        '{"unit": "MW"}',
        '{"count": "10 // 2"}',
        '{"weight": "NaN"}',
        '{"count": 1} gift=true',
        '{"count": 1}{',
        '{"count": "1,000", "speed": "-1", "note": true}',
        '{"count": 1}{"count": 2}',
        '{"count": 1}, "gift": true}',
        '"to": {"count": 1}',
        '{"count": 1, "Count": 2}',
        '{"to": {"city": "Bonn"}, "count": 1',
        '{"name": "refund", "arguments": {"count": 1}}',
        "[" * 5000,
        "'" * 5001,
    ],
    ids=lambda written: written[:40],
)
def test_what_fits_or_is_ambiguous_is_left_as_it_is(written):
    assert read(written).arguments == written


def test_a_schema_from_elsewhere_gets_no_strings_for_numbers():
    schema = {"type": "object", "properties": {"cell": {"type": ["number", "string"]}, "any": {}, "bad": {"type": 5}}}
    other = Tool(name="set", description="", schema=schema, function=print)
    assert read(written := '{"cell": 1.10, "any": "[1]", "bad": null}', "set", other).arguments == written


@pytest.mark.parametrize("name", ["functions.ship", "Ship", " ship\n", "ship<|channel|>commentary", "default_api:ship"])
def test_a_tools_name_is_read(name):
    assert read("{}", name).name == "ship"


@pytest.mark.django_db
def test_guards_see_the_call_that_would_run():
    seen = []
    agent = agent_with(ship, after_model=lambda self, ctx, reply: seen.append(reply.parts[0]))
    with ScriptedModel(Call("1", "functions.ship", "{'count': '5'}"), "Done") as model:
        agent.run("Go")
    assert (seen[0].name, seen[0].arguments, results(model.requests[1])[0].failed) == ("ship", '{"count":5}', False)


@pytest.mark.django_db
@pytest.mark.parametrize("way", ["approve", "form", "api"])
def test_a_decimal_keeps_its_digits_from_the_model_or_an_edit_to_the_tool(user, way):
    ran, edited = [], "0.10000000000000000001"

    @tool(approval=True)
    def pay(amount: Decimal, to: Address):
        ran.extend([str(amount), str(to.fee)])

    written = json.dumps({"amount": "LONG", "to": '{"city": "Bonn", "fee": 0.1}'}).replace('"LONG"', LONG)
    with ScriptedModel(Call("1", "pay", written), "Done"):
        call = testing.pending(testing.finish(actions.send(user, "Go", agent=agent_with(pay).name)))
        assert LONG in page(user, call)
        to = f'{{"city": "Bonn", "fee": {edited}}}'
        if way == "api":
            ids = f'"threadId": "{call.thread_id}", "toolCallId": "{call.pk}"'
            body = f'{{{ids}, "approved": true, "arguments": {{"amount": {LONG}, "to": {to}}}}}'
            assert client_for(user).post("/api/agent/respond", body, content_type="application/json").status_code < 300
        else:
            submit(user, call, **({"to": to} if way == "form" else {}))
        testing.finish(call.run)
    assert ran == [LONG, "0.1" if way == "approve" else edited]


class Bill(BaseModel):
    total: Decimal
    to: Address | None = None


@pytest.mark.django_db
@pytest.mark.parametrize(
    "answer",
    [
        '{"total": %s}',
        'Here it is [1], for {name}:\n```JSON\n{"total": %s}\n```\nThat\'s all.',
        'Maybe {"total": 1}?</think>{"total": %s}',
        '{"answer": {"total": %s, "to": "null"}}',
        "{'Bill': {'total': %s}}",
    ],
)
def test_structured_output_is_read_without_asking_again(answer):
    with ScriptedModel(answer % LONG):
        assert str(agent_with(output_model=Bill).run("Go").output.total) == LONG


class Verdict(BaseModel):
    safe: bool = True


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("model", "answer", "second"),
    [
        (Bill, 'Maybe {"total": 1}?</think>I cannot say.', '{"total":3}'),
        (Bill, '<think>Maybe {"total": 1}', '{"total":3}'),
        (Verdict, 'Sorry, the scanner said {"code": 500}.', '{"safe":false}'),
        (Bill, 'Either {"total": 1} or {"total": 2}', '{"total":3}'),
        (Bill, '{"bill": {"total": 1}, "more": ', '{"total":3}'),
        (RootModel[list[int]], "I cannot say, see [1].", "[3]"),
    ],
)
def test_ambiguous_structured_output_is_asked_for_again(model, answer, second):
    with ScriptedModel(answer, second):
        assert agent_with(output_model=model).run("Go").text == second
