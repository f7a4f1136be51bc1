import io
import itertools
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from types import MappingProxyType

import pytest
from django.contrib.auth import get_user_model
from django.core.files.base import ContentFile
from django.utils.functional import SimpleLazyObject
from django.utils.translation import gettext_lazy
from pydantic import BaseModel, Field, SecretStr

from agentenkit import ToolError, tool
from agentenkit.engine.result_values import MAX_LAZY_ITEMS, as_json
from agentenkit.testing import ScriptedModel, call
from tests.support.engine import agent_with, results

pytestmark = pytest.mark.once
BINARY = "[Left out: 2 bytes of binary data.]"


@dataclass
class Row:
    name: str
    value: object


class Scan(BaseModel):
    day: date = date(2027, 1, 4)
    data: bytes
    key: SecretStr = SecretStr("hunter2")
    hidden: str = Field("hunter2", exclude=True)


class Size(Enum):
    SMALL = "s"


class Client:
    def __repr__(self):
        return "Client(key='hunter2')"


class Broken:
    def __str__(self):
        raise ValueError


class Series:
    """Like that of pandas, whose list has no labels."""

    def tolist(self):
        return [5]

    def to_csv(self):
        return "city,total\nBonn,5\n"


def circular():
    value = []
    value += [value, value]
    return value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b"\xff\xd8", BINARY),
        (memoryview(b"\x00a"), BINARY),
        ("ä".encode(), "ä"),
        (Row("a", b"\xff\xd8"), {"name": "a", "value": BINARY}),
        (Scan(data=b"\xff\xd8"), {"day": "2027-01-04", "data": BINARY, "key": "**********"}),
        (Scan(data=b"a"), {"day": "2027-01-04", "data": "a", "key": "**********"}),
        ({b"\xff\xd8"}, [BINARY]),
        (iter([Decimal("1.10"), float("nan")]), ["1.10", "nan"]),
        ({"a": 1}.values(), [1]),
        (MappingProxyType({Size.SMALL: Size.SMALL, date(2027, 1, 4): 1, 2: 2}), {"s": "s", "2027-01-04": 1, "2": 2}),
        (gettext_lazy("Result"), "Result"),
        (ContentFile(b"a", name="media/a.pdf"), '[Left out: the content of the file "a.pdf".]'),
        (io.BytesIO(b"a\nb"), '[Left out: the content of the file "".]'),
        (object(), "[Left out: an object of the class object, which has no JSON form.]"),
        (Client(), "[Left out: an object of the class Client, which has no JSON form.]"),
        (Series(), "city,total\nBonn,5\n"),
        (Broken(), "[Left out: a Broken that could not be read.]"),
        (circular(), ["[Left out: a value that holds itself.]"] * 2),
    ],
    ids=lambda value: type(value).__name__,
)
def test_one_odd_value_costs_only_its_own_place(value, expected):
    assert as_json({"id": 7, "odd": value}, "find") == {"id": 7, "odd": expected}


def test_an_endless_generator_is_cut():
    assert as_json(itertools.count(), "find")[-2:] == [MAX_LAZY_ITEMS - 1, "[Left out: more than 20000 items.]"]


def heard(function):
    with ScriptedModel(call("find"), "Done") as model:
        agent_with(tool(function, name="find")).run("Go")
    return results(model.requests[1])[0]


@pytest.mark.django_db
def test_an_instance_gives_its_key_and_label_and_tells_the_author(user, caplog):
    users = get_user_model().objects
    given = [user, SimpleLazyObject(lambda: user), Row("a", user), users.all(), users, users.values("pk")]
    one = {"model": user._meta.label_lower, "pk": user.pk, "label": str(user)}
    expected = [one, one, {"name": "a", "value": one}, [one], [one], [{"pk": user.pk}]]
    assert json.loads(heard(lambda: given).text) == expected
    assert caplog.text.count("The tool find returned an instance of") == 1


@pytest.mark.django_db
def test_an_error_in_a_generator_is_the_tools_error():
    def rows():
        yield 1
        raise ToolError("No such table.")

    result = heard(lambda: (row for row in rows()))
    assert (result.text, result.failed) == ("No such table.", True)
