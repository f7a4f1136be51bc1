import json
import re
from contextlib import suppress
from urllib.parse import quote

import pytest
from pydantic import BaseModel, Field

from agentenkit import RunContext, Wait, actions, send_event, testing, tool
from agentenkit.actions import Upload, data, moderation, text_removal
from agentenkit.definitions.argument_defaults import with_defaults
from agentenkit.errors import Refused
from agentenkit.memory import Memories, records
from agentenkit.models import AuditRecord, Memory, Message, Run, SentEvent, Thread
from agentenkit.testing import ScriptedModel, call
from agentenkit.transitions import endings
from agentenkit.transitions.change import lock_thread
from agentenkit.transitions.text_matching import Scrubber
from tests.agents.console import Clerk
from tests.support.console import TENANTS, make_operator, places_of, url
from tests.support.engine import agent_with
from tests.support.users import client_for, make_user
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db

CARD, SPACED = "4111222233334444", "4111 2222 3333 4444"
NAME = 'Zoë "Ö" a\\b 😀'


class Wallet(BaseModel):
    notes: list[str] = []
    number: int = 0
    checked: str = Field(default="0", pattern=r"^\d+$")
    kept: str = ""


def say(agent, user, prompt, *steps, **options):
    with ScriptedModel(*steps):
        return testing.finish(actions.send(user, prompt, agent=agent.name, **options))


def remove(run, text):
    return text_removal.remove_text(make_operator(), run.thread_id, text)


@pytest.mark.parametrize(
    ("text", "value", "cleaned"),
    [
        (SPACED, [int(CARD), float(CARD), "4111-2222-3333-4444.", 4111], ["[removed]"] * 2 + ["[removed].", 4111]),
        (CARD, {SPACED: 1, CARD: 2, "[removed]": 3}, {"[removed]_": 1, "[removed]__": 2, "[removed]": 3}),
        (CARD, f'{{"card": {CARD}}}', '{"card":"[removed]"}'),
        (NAME, json.dumps({"a": json.dumps([NAME])}), json.dumps({"a": '["[removed]"]'}, separators=(",", ":"))),
        (NAME, "Cut: " + json.dumps(json.dumps(NAME)), 'Cut: "\\"[removed]\\""'),
        (NAME, ["?q=" + quote(NAME), NAME.upper(), NAME.replace("ë", "e\u0308")], ["?q=[removed]", *["[removed]"] * 2]),
        ("555-123-4567", ["555\u2013123\u20114567", "555%E2%80%93123%204567", "555\u200b1234567"], ["[removed]"] * 3),
        ("Ann-Marie O'Brien", ["Ann\u2011Marie\u202fO\u2019Brien", r"Ann-Marie\u202fO\u2019Brien"], ["[removed]"] * 2),
        ("\u201cO\u2019Brien\u201d\xa0\u2014 x", '"O\'Brien" - x', "[removed]"),
        ("a/b~c", "/a~1b~0c/d", "/[removed]/d"),
        ("two words", "two\n  words", "[removed]"),
        ("move", "[removed] move", "[removed] [removed]"),
        ("a.*b", ["axb", "a.*b", True, None], ["axb", "[removed]", True, None]),
        ("secret", '["\\ud800 secret"]', '["\\ud800 [removed]"]'),
        ("\\" * 40 + "x", "\\" * 2000, "\\" * 2000),
    ],
    ids=lambda value: "",
)
def test_a_text_is_found_however_it_was_copied(text, value, cleaned):
    assert Scrubber([text]).json(value) == cleaned


def redact_as_offered(message):
    console, address = client_for(make_operator()), url("thread_redact", message.thread_id, message.pk)
    offered = re.findall(r'name="text" value="([^"]*)" checked', console.get(address).text)
    console.post(address, {"text": offered})
    return offered


STATEMENT = "".join(f"2026-03-{day:02} 10 {1000 + day} {2000 + day} {3000 + day}\n" for day in range(1, 29))


@pytest.mark.parametrize(
    ("prompt", "uploads"),
    [
        (f"My card is {SPACED} 12/28", []),
        ("My card is in the file", [Upload("card.txt", SPACED.encode())]),
        (SPACED.replace(" ", "\xa0"), []),
        (SPACED.replace(" ", "\u2011"), []),
        (f"1 2 3 4 5 6 {SPACED}", []),
        (f"{STATEMENT}My card is {SPACED}", []),
    ],
    ids=["in its text", "in its file", "no-break spaces", "no-break hyphens", "in a row of figures", "after many"],
)
def test_redacting_a_message_offers_to_remove_the_number_that_the_model_copied(user, prompt, uploads):
    run = say(Clerk, user, prompt, call("pay", note=CARD), uploads=uploads)
    assert len(redact_as_offered(run.messages.get(role="user"))) == 1
    assert places_of(CARD) | places_of(SPACED) == set()
    assert run.messages.get(role="user").redacted
    assert AuditRecord.objects.get(action="removed").content.keys() == {"copies"}


def test_a_number_is_offered_after_many_that_were_copied_too(user):
    run = say(Clerk, user, f"{STATEMENT}My card is {SPACED}", STATEMENT + CARD)
    assert len(redact_as_offered(run.messages.get(role="user"))) == 29
    assert places_of(CARD) == set()


def test_the_confirmation_says_when_it_lists_only_some_of_the_copies(user, monkeypatch):
    monkeypatch.setattr(text_removal, "MAX_TEXTS", 3)
    run = say(Clerk, user, STATEMENT, STATEMENT)
    address = url("thread_redact", run.thread_id, run.messages.get(role="user").pk)
    assert "There may be more" in client_for(make_operator()).get(address).text


def test_a_number_that_was_typed_on_a_card_is_offered(user):
    run = say(Clerk, user, "Pay", call("inquire", question="Which card?"))
    with ScriptedModel(f"Noted {CARD}"):
        testing.answer(run, user, SPACED)
    redact_as_offered(run.calls.get().message)
    assert places_of(CARD) == set()


@pytest.mark.parametrize("term", [CARD, SPACED])
@pytest.mark.parametrize("copy", [CARD, SPACED, SPACED.replace(" ", "-"), SPACED.replace(" ", "\xa0")])
def test_search_finds_a_number_however_it_is_grouped(user, term, copy):
    say(Clerk, user, "Pay", call("pay", note=copy))
    say(Clerk, user, f"{'word ' * 20}{copy}", "Ok")
    say(Clerk, user, "Pay", call("pay", note="4111"))
    console = client_for(make_operator())
    for model, count in [("thread", 2), ("toolcall", 1), ("auditrecord", 1)]:
        assert console.get(url(f"{model}_changelist"), {"q": term}).context["cl"].result_count == count, model


def test_search_finds_words_at_the_end_of_a_long_answer(user):
    run = say(Clerk, user, "Hi", "Ok")
    run.messages.filter(role="assistant").update(text=f"First {'word ' * 20_000}swordfish")
    found = client_for(make_operator()).get(url("run_changelist"), {"q": "first swordfish"})
    assert list(found.context["cl"].result_list) == [run]


@pytest.mark.parametrize("model", ["thread", "run", "toolcall", "auditrecord"])
@pytest.mark.parametrize("term", [SPACED, 'Zoë "Ö"'])
def test_search_finds_what_is_only_in_a_tool_call(user, model, term):
    say(Clerk, user, "Pay", call("pay", note=f"{CARD} {NAME}"))
    say(Clerk, user, "Pay", call("pay", note="rent"))
    assert client_for(make_operator()).get(url(f"{model}_changelist"), {"q": term}).context["cl"].result_count == 1


@pytest.mark.parametrize("approved", [False, True])
def test_an_open_call_does_not_run_with_changed_arguments(user, approved):
    run = say(Clerk, user, "Pay", call("pay", note=CARD))
    if approved:
        testing.pending(run).respond(user)
    remove(run, CARD)
    with ScriptedModel("Not paid"):
        assert testing.finish(run).status == "CANCELLED"
        assert testing.finish(actions.retry(user, run.thread_id)).text == "Not paid"
    assert not Effect.objects.exists()


def test_a_text_with_no_copy_changes_nothing(user):
    run = say(Clerk, user, "Pay", call("pay", note="rent"))
    assert (remove(run, CARD), testing.finish(run).status) == (0, "WAITING_FOR_INPUT")


def test_a_tool_that_is_running_does_not_write_the_text_back(user):
    @tool
    def slow(ctx: RunContext, card: str) -> str:
        remove(ctx.run, CARD)
        ctx.state.notes.append(card)
        records.create(ctx, card)
        return card

    run = say(agent_with(slow, Memories(), state_model=Wallet), user, "Pay", call("slow", card=CARD))
    assert (run.status, places_of(CARD)) == ("CANCELLED", set())


def pay_while(user, meanwhile):
    """Run a tool that is still at work when `meanwhile` happens, and then sends an event."""

    @tool
    def pay(ctx: RunContext, card: str):
        meanwhile(ctx)
        send_event(f"paid {card}", data=card)

    run = agent_with(pay).enqueue("Pay", user=user, scope="north")
    with ScriptedModel(call("pay", card=CARD)), suppress(Run.DoesNotExist, Refused):
        testing.finish(run)
    return SentEvent.objects.get()


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda ctx: remove(ctx.run, CARD),
        lambda ctx: (ctx.run.stop(), remove(ctx.run, CARD)),
        lambda ctx: moderation.redact(make_operator(), ctx.thread.pk, ctx.run.calls.get().message_id),
        lambda ctx: data.delete_thread(make_operator(), ctx.thread.pk),
        lambda ctx: data.erase_user(ctx.user),
        lambda ctx: (Thread.objects.update(user=make_user()), data.erase_user(ctx.user)),
    ],
    ids=["removed", "stopped and removed", "redacted", "deleted", "erased", "erased in another's thread"],
)
def test_a_running_tool_s_event_keeps_its_tenant_and_does_not_write_the_text_back(user, meanwhile):
    assert (pay_while(user, meanwhile).scope, places_of(CARD)) == ("north", set())


def test_a_removal_just_before_an_event_is_stored_reaches_it(user, monkeypatch, django_capture_on_commit_callbacks):
    monkeypatch.setattr(
        "agentenkit.transitions.sent_events.move_older_waits", lambda *_: remove(Run.objects.get(), CARD)
    )
    with django_capture_on_commit_callbacks(execute=True):
        pay_while(user, lambda ctx: None)
    assert places_of(CARD) == set()


def test_the_event_of_a_run_that_was_only_stopped_keeps_its_data(user):
    def cancel(ctx):
        with lock_thread(ctx.thread.pk) as change:
            endings.cancel_all(change, scheduled=False)

    assert pay_while(user, cancel).data == CARD


class Charge(BaseModel):
    amount: int
    express: bool = False


@pytest.mark.parametrize("key", [CARD, "ann/lee"])
def test_a_key_of_the_arguments_goes_from_the_pointers_to_their_defaults(user, key):
    @tool(approval=True)
    def charge(cards: dict[str, Charge]): ...

    run = say(agent_with(charge), user, "Pay", call("charge", cards={key: {"amount": 5}}))
    testing.pending(run).respond(user)
    remove(run, key)
    assert places_of(key[:3] + "~") | places_of(key) == set()
    made = run.calls.get()
    assert with_defaults(made.arguments, made.defaults) == {"cards": {"[removed]": {"amount": 5, "express": False}}}


def test_a_title_that_ends_within_the_text_loses_that_part(user):
    run = say(Clerk, user, f"{'word ' * 9}{SPACED}", "Ok")
    assert "4111 2222" in run.thread.title
    remove(run, SPACED)
    assert Thread.objects.get().title.endswith("word [removed]")


def test_a_text_that_spans_parts_goes_and_so_does_sealed_reasoning(user):
    run = say(Clerk, user, "Hi", "Ok")
    sealed = {"provider_name": "anthropic", "signature": "sealed"}
    parts = [{"type": "reasoning", "text": "Hm", "provider": sealed}]
    parts += [{"type": "text", "text": text, "provider": {}} for text in (CARD[:8], CARD[8:])]
    Message.objects.filter(role="assistant").update(parts=parts, text=CARD, provider=sealed)
    remove(run, CARD)
    assert [part.text for part in Message.objects.get(role="assistant").content] == ["Hm", "[removed]"]
    assert places_of("sealed") == set()


def test_an_answer_s_output_can_still_be_read(user):
    run = say(agent_with(output_model=Wallet), user, "Hi", json.dumps({"number": int(CARD)}))
    remove(run, CARD)
    assert Run.objects.get().output is None


@pytest.mark.parametrize(
    "word", ["text", "call", "type", "name", "state", "run", "COMPLETED", "look_up", "prompt", "error"]
)
def test_no_text_ruins_a_thread(user, word):
    steps = call("look_up", query=word), call("break_down", why=word), call("console-assistant", task=word), word, word
    run = say(
        Clerk,
        user,
        word,
        *steps,
        uploads=[Upload("a", word.encode()), Upload("b", url=f"https://x.test/{word}", media_type="image/png")],
    )
    assert remove(run, word)
    assert say(Clerk, user, "More", "Ok", thread_id=run.thread_id).text == "Ok"
    assert client_for(make_operator()).get(url("run_change", run.pk)).status_code == 200
    assert json.loads("".join(data.export_thread(run.thread_id, "json")))


def test_a_memory_that_the_thread_can_recall_goes_and_no_other(user):
    run = say(Clerk, user, CARD, "Ok")
    for owner, scope in [(user, ""), (user, "south"), (make_user(), "")]:
        Memory.objects.create(user=owner, scope=scope, text=CARD)
    remove(run, CARD)
    assert (Memory.objects.count(), Memory.objects.filter(user=user, scope="").exists()) == (2, False)


def test_redaction_reaches_an_event_s_data_and_it_still_counts_as_sent(user):
    agent = agent_with(tool(lambda: Wait("paid"), name="settle"))
    send_event("paid", data=CARD)
    send_event("other", data="kept")
    run = say(agent, user, "Hi", call("settle"), "Ok")
    moderation.redact(make_operator(), run.thread_id, run.calls.get().message_id)
    assert (places_of(CARD), send_event("paid", data=CARD)) == (set(), False)
    assert SentEvent.objects.get(name="other").data == "kept"
    assert say(agent, user, "Hi", call("settle"), "Ok").calls.get().result["status"] == "removed"


def test_redacting_an_answer_reaches_the_event_that_a_hook_sent_with_it(user):
    agent = agent_with(after_model=lambda self, ctx, reply: send_event("answered", data=reply.parts[0].text) and None)
    run = say(agent, user, "Hi", CARD)
    assert "SentEvent.data" in places_of(CARD)
    moderation.redact(make_operator(), run.thread_id, run.messages.get(role="assistant").pk)
    assert places_of(CARD) == set()


def test_only_a_moderator_who_may_read_the_thread_finds_or_removes(user, configure):
    configure(POLICY=TENANTS)
    address = url("thread_remove_text", say(Clerk, user, CARD, "Ok").thread_id)
    refused = [make_operator(without=[f"agentenkit.{name}"]) for name in ("read_transcript", "moderate_thread")]
    for operator, status in [(refused[0], 403), (refused[1], 403), (make_operator(last_name="south"), 404)]:
        for posted in [{"text": CARD}, {"text": CARD, "remove": ""}]:
            assert client_for(operator).post(address, posted).status_code == status
    for text in ["", "41", "x" * 1001, "a\x00b"]:
        assert client_for(make_operator()).post(address, {"text": text, "remove": ""}).context["form"].errors
    assert places_of(CARD)
