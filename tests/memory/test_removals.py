"""A store's copy goes, even if the first attempt does not happen or fails."""

import pytest
from django.core.management import call_command

from agentenkit import memory
from agentenkit.memory import Memories, Store, removals
from agentenkit.models.memory import PendingRemoval
from tests.memory.using import recall, use
from tests.support.console import places_of
from tests.support.engine import agent_with
from tests.support.users import make_user

pytestmark = pytest.mark.django_db(transaction=True)


class Flaky(Store):
    def __init__(self):
        self.held, self.down = {}, False

    def add(self, memory):
        self.held[memory.user_id, memory.pk] = memory.text

    def remove(self, memory):
        if self.down:
            raise ConnectionError
        self.held.pop((memory.user_id, memory.pk), None)


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr(removals, "toolsets", set())
    return Flaky()


@pytest.mark.parametrize("retry", ["prune", "recall"])
def test_a_removal_that_failed_is_tried_again(user, store, retry):
    agent = agent_with(Memories(store))
    use(agent, user, "remember", text="Likes tea.")
    store.down = True
    user.delete()
    assert (len(store.held), places_of("Likes tea")) == (1, set())

    store.down = False
    call_command("agentenkit_prune", "--days=9", verbosity=0) if retry == "prune" else recall(agent, make_user(), "")
    assert (store.held, PendingRemoval.objects.count()) == ({}, 0)


def test_a_process_without_the_store_leaves_the_removal_to_one_that_has_it(user, store):
    use(agent_with(Memories(store)), user, "remember", text="Likes tea.")
    removals.toolsets.clear()
    memory.forget_all(user)
    assert store.held
    recall(agent_with(Memories(store)), user, "")
    assert not store.held


def test_what_was_remembered_again_is_not_removed(user, store):
    agent = agent_with(Memories(store))
    use(agent, user, "remember", text="Likes tea.")
    store.down = True
    memory.forget_all(user)
    store.down = False
    use(agent, user, "remember", text="Likes tea.")
    assert (len(store.held), PendingRemoval.objects.count()) == (1, 0)
