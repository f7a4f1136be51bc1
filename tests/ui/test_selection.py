"""Several cards are decided at once, each by the version that was shown."""

import uuid

import pytest

from agentenkit.models import ToolCall
from tests.agents.cards import APPROVE
from tests.support.cards import SCRIPTED, waiting
from tests.support.users import client_for, make_user

pytestmark = pytest.mark.django_db


def post(user, selected, decision="approve", headers=SCRIPTED):
    form = {"selected": selected, "decision": decision, "inbox": "1"}
    return client_for(user).post("/chat/respond/selected/", form, headers=headers)


def ticked(*cards):
    return [f"{card.pk}:{card.seq}" for card in cards]


def statuses(*cards):
    return [ToolCall.objects.get(pk=card.pk).status for card in cards]


@pytest.mark.parametrize("headers", [SCRIPTED, {}])
@pytest.mark.parametrize(("decision", "status"), [("approve", "ready"), ("reject", "denied")])
def test_those_that_are_refused_are_named_and_the_others_are_decided(user, headers, decision, status):
    changed, answered, theirs = waiting(user), waiting(user), waiting(user, amount=5, key="secret")
    good, unticked, manager = waiting(user), waiting(user), make_user(APPROVE)
    selected = ticked(changed, answered, theirs, good, good)
    ToolCall.objects.filter(pk=changed.pk).update(seq=99)
    answered.respond(make_user(APPROVE), approved=False)
    said = post(manager, [*selected, f"{uuid.uuid4()}:1"], decision, headers).text
    assert statuses(changed, theirs, good, unticked) == ["waiting", "waiting", status, "waiting"]
    for text in "Decided: 1 of 5.", "Repay: This was answered or changed", "Repay: This has already been answered":
        assert text in said
    assert "secret" not in said


@pytest.mark.parametrize("version", ["", ":", ":-1", ":x"])
def test_nothing_is_decided_without_a_version(user, version):
    first, second = waiting(user), waiting(user)
    assert post(make_user(APPROVE), [*ticked(first), f"{second.pk}{version}"]).status_code == 400
    assert statuses(first, second) == ["waiting", "waiting"]


@pytest.mark.parametrize("selected", [[], [f"{uuid.uuid4()}:1" for _ in range(129)]])
def test_none_or_too_many_are_refused(user, selected):
    assert post(user, selected).status_code == 400
