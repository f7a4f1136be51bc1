"""A marker is planted in every column and file that can hold content, and then looked for everywhere.

A new text or JSON column fails the first test. Plant the marker in it, or list it in `content_columns.CONTENT_FREE`.
"""

import random
from datetime import timedelta
from pathlib import Path

import pytest
from django.apps import apps
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.db import connection, models
from django.utils import timezone
from pydantic import BaseModel

from agentenkit import Agent, Ask, Preview, RunContext, ToolResult, Wait, actions, memory, send_event, testing, tool
from agentenkit.actions import Upload, data, text_removal
from agentenkit.memory import Memories
from agentenkit.models import Message, Run, SentEvent, Step, Thread, ToolCall
from agentenkit.models.content_columns import CONTENT_FREE
from tests.support.console import make_operator, talk, url
from tests.support.engine import agent_with
from tests.support.models import call, script
from tests.support.users import client_for, make_user

pytestmark = pytest.mark.django_db(transaction=True)

NOT_TEXT = (
    *(models.IntegerField, models.FloatField, models.DecimalField, models.BooleanField),
    *(models.DateField, models.DurationField, models.UUIDField, models.ForeignKey),
)


class Wallet(BaseModel):
    cards: list[str] = []


@pytest.fixture
def marker():
    return str(random.randrange(4 * 10**15, 5 * 10**15))


@pytest.fixture
def found(marker, settings):
    """Gives the columns of every table in the database that hold the marker, and "file" if a file does."""
    names = {model._meta.db_table: model.__name__ for model in apps.get_models() if not model._meta.proxy}

    def found():
        places = set()
        with connection.cursor() as cursor:
            for table in connection.introspection.table_names():
                cursor.execute(f"SELECT * FROM {connection.ops.quote_name(table)}")
                columns = [f"{names.get(table, table)}.{column[0]}" for column in cursor.description]
                for row in cursor.fetchall():
                    places |= {column for column, value in zip(columns, row, strict=True) if marker in str(value)}
        files = [path for path in Path(settings.MEDIA_ROOT).rglob("*") if path.is_file()]
        return places | {"file" for path in files if marker.encode() in bytes(path) + path.read_bytes()}

    return found


@pytest.fixture
def thread(user, marker):
    def describe(ctx, card, **others):
        return Preview(f"Charge {card}", [(card, card, card)], url=f"/cards/{card}/")

    @tool(approval=True, preview=describe)
    def charge(ctx: RunContext, card: int, note: str = marker, reference: str = marker) -> ToolResult:
        ctx.state.cards.append(str(card))
        ctx.emit("charged", {str(card): True}, durable=True)
        send_event(f"charged {card}", data={"card": card})
        return ToolResult(
            card,
            display=card,
            sources=[f"https://bank.test/?card={card}", {"title": card, "passage": card}],
            files=ContentFile(str(card), name=f"{card}.txt"),
        )

    @tool
    def decline(card: str):
        raise RuntimeError(card)

    class Cashier(Agent):
        state_model, browser_tools = Wallet, True

        def get_instructions(self, ctx):
            return f"The cards: {ctx.state.cards}"

    confirm, settle = tool(lambda: Ask(f"{marker}?"), name="confirm"), tool(lambda: Wait("settled"), name="settle")
    helper = agent_with(decline, state_model=Wallet)
    agent = agent_with(charge, decline, confirm, settle, helper, Memories(), base=Cashier)
    send_event("settled", data=marker)
    run = talk(
        user,
        {"reasoning": marker, **call("charge", card=int(marker))},
        *(call("confirm"), call("settle"), call("decline", card=marker), call("remember", text=marker)),
        *(call(helper.name, task=script(marker)), f"{marker} [1][2]"),
        said=marker,
        agent=agent.name,
        uploads=[Upload(f"{marker}.txt", marker.encode())],
        extra={"card": marker},
    )
    testing.approve(run, user, arguments={"card": int(marker), "note": "edited"})
    assert testing.answer(run, user, marker).text == f"{marker} [1][2]"
    actions.rate(user, run.thread_id, run.messages.latest("seq").pk, "down", marker)
    run.score("solved", False, marker)
    # An edit leaves superseded messages, and a note about their effects.
    second = talk(user, call("decline", card=marker), "No", said=marker, thread_id=run.thread_id)
    page = {"tab": "a", "context": [{"value": marker}]}
    talk(user, "Yes", thread_id=run.thread_id, edit_message_id=second.messages.get(role="user").pk, page=page)
    agent.enqueue(marker, user=user, thread=run.thread, run_at=timezone.now() + timedelta(days=1))

    # What only a provider, a long thread or a failure would write.
    Thread.objects.update(summary=marker, summary_seq=run.messages.latest("seq").seq)
    Message.objects.filter(role="assistant").update(provider={"state": marker})
    Run.objects.filter(pk=run.pk).update(error=marker, error_detail=marker, provider_options={"user": marker})
    Step.objects.update(error=marker, draft_text=marker, draft_reasoning=marker)
    ToolCall.objects.update(progress=marker, preview_digest=marker)
    Thread.objects.update(hand_over_reason=marker, recording=[{"result": marker}])
    return run.thread


def test_the_marker_is_in_every_column_that_is_not_declared_free_of_content(thread, found):
    columns = {
        f"{model.__name__}.{field.column}"
        for model in apps.get_app_config("agentenkit").get_models()
        if not model._meta.proxy
        for field in model._meta.concrete_fields
        if not (isinstance(field, NOT_TEXT) or field.choices)
    }
    declared = {f"{model}.{name}" for model, names in CONTENT_FREE.items() for name in names}
    assert declared <= columns
    assert found() == columns - declared | {"file"}


def test_removing_the_text_leaves_nothing_and_the_thread_goes_on(thread, user, marker, found, mock_model):
    console, address = client_for(make_operator()), url("thread_remove_text", thread.pk)
    before = found()
    shown = console.post(address, {"text": marker}).context["places"]
    assert len({(place.row.partition(" (")[0], place.field) for place in shown}) == len(before) - 1  # Message.text
    assert found() == before

    done = console.post(address, {"text": marker, "remove": ""}, follow=True)
    assert found() == set()
    assert marker not in done.text + str(done.redirect_chain) + str(console.cookies)
    assert not send_event("settled")

    first = thread.messages.filter(role="user", superseded=False, parent_call=None).latest("seq")
    prompt = script("Still here")
    assert (
        testing.finish(actions.send(user, prompt, thread_id=thread.pk, edit_message_id=first.pk)).text == "Still here"
    )
    assert marker not in str(mock_model.requests(prompt)[0]["body"]["messages"])
    assert found() == set()


@pytest.mark.parametrize("erase", [data.erase_user, lambda user: user.delete()])
@pytest.mark.parametrize("whose", ["theirs", "someone else's", "deleted", "someone else's, deleted"])
def test_erasure_leaves_nothing(thread, user, found, whose, erase):
    if "else" in whose:
        Thread.objects.update(user=make_user())
    if "deleted" in whose:
        Thread.objects.all().delete()
    key = user.pk
    erase(user)
    assert found() == set()
    for model in apps.get_app_config("agentenkit").get_models():
        # That they decided a call stays, like the audit record's facts.
        for field in model._meta.concrete_fields:
            if field.related_model is type(user) and field.name != "decided_by":
                assert not model.objects.filter(**{field.name: key}).exists(), field
    assert Thread.objects.exists() == (whose == "someone else's")
    assert (send_event("settled"), SentEvent.objects.count()) == (False, 2)


def test_pruning_can_leave_nothing(thread, user, found):
    thread.runs.get(scheduled__isnull=False).stop()
    memory.forget_all(user)
    call_command("agentenkit_prune", "--days=0", verbosity=0)
    assert found() == {"AuditRecord.content"}
    call_command("agentenkit_prune", "--days=0", "--audit-days=0", verbosity=0)
    assert found() == set()
    assert not apps.get_model("agentenkit.DeletedThread").objects.exists()


@pytest.mark.parametrize("how", ["removed by its sender", "text removed", "erased"])
def test_nothing_stays_of_a_queued_message(user, marker, found, how):
    agent = agent_with(tool(lambda: Wait("never"), name="wait"), browser_tools=True)
    thread = talk(user, call("wait"), agent=agent.name).thread
    given = {
        "uploads": [Upload(f"{marker}.txt", marker.encode())],
        "extra": {"card": marker},
        "page": {"tab": "a", "context": [{"value": marker}]},
    }
    queued = actions.send(user, marker, thread_id=thread.pk, if_busy="queue", **given)
    assert found() >= {"Run.scheduled", "file"}
    if how == "erased":
        Thread.objects.update(user=make_user())
        data.erase_user(user)
    elif how == "text removed":
        text_removal.remove_text(make_operator(), thread.pk, marker)
    else:
        actions.remove_queued(user, thread.pk, queued.pk)
    assert found() == set()
