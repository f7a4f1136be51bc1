"""A prepared read leans on Django's compiler, so it is held to the ORM's own answer."""

import pytest
from django.db import transaction
from django.db.models.sql import Query

from agentenkit import tool
from agentenkit.compat import django
from agentenkit.db.compiled_querysets import CompiledQuerySet, among
from agentenkit.models import Event, Message, Run, Thread, ToolCall
from agentenkit.models.queries import PK, THREAD
from agentenkit.testing import ScriptedModel, call
from tests.support.engine import agent_with

pytestmark = pytest.mark.django_db


def fields(row):
    return row and {name: value for name, value in vars(row).items() if name != "_state"}


@pytest.fixture
def thread(user):
    with ScriptedModel(call("note"), "Done"):
        return agent_with(tool(lambda: {"b": 1, "a": None}, name="note")).run("Go", user=user).thread


@pytest.mark.parametrize("model", [Run, Message, ToolCall, Event])
def test_rows_are_those_of_the_orm(thread, model):
    prepared = CompiledQuerySet(lambda: model.objects.filter(thread=THREAD).order_by("seq"))
    expected = [fields(row) for row in model.objects.order_by("seq")]
    assert expected == [fields(row) for row in prepared(thread=thread.pk)] != []


def test_related_rows_deferred_fields_and_another_querysets_rows(thread):
    idle = agent_with().import_history([])
    read = CompiledQuerySet(lambda: Thread.objects.filter(pk=PK).select_related("run").defer("summary"))
    own = among(Thread.objects.filter(user=thread.user))
    (found,) = read(own, pk=thread.pk)
    assert (fields(found.run), found.get_deferred_fields()) == (fields(Run.objects.get()), {"summary"})
    assert read(pk=idle.pk)[0].run is None
    assert read(own, pk=idle.pk) == read(among(Thread.objects.none()), pk=idle.pk) == []


@pytest.mark.parametrize("name", ["combinator", "is_sliced", "default_cols"])
def test_the_site_does_not_start_if_django_s_internals_change(monkeypatch, name):
    assert django.check() == []
    monkeypatch.delattr(Query, name)
    assert [error.id for error in django.check()] == ["agentenkit.E008"]


def test_a_test_case_s_transaction_is_told_from_the_host_s():
    with transaction.atomic():
        assert django.test_case_blocks() == [True, False]
