import json
import re
from urllib.parse import quote

import pytest
from pydantic import BaseModel, Field

from agentenkit import RunContext, Wait, actions, send_event, testing, tool
from agentenkit.actions import Upload, data, moderation, text_removal
from agentenkit.memory import Memories, records
from agentenkit.models import AuditRecord, Memory, Message, Run, SentEvent, Thread
from agentenkit.testing import ScriptedModel, call
from agentenkit.transitions.text_matching import Scrubber
from tests.agents.console import Clerk
from tests.support.console import TENANTS, make_operator, places_of, url
from tests.support.engine import agent_with
from tests.support.users import client_for, make_user
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db

CARD, SPACED = "4111222233334444", "4111 2222 3333 4444"
NAME = 'Zoë "Ö" a\\b 😀'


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


def test_redacting_a_message_offers_to_remove_the_number_that_the_model_copied(user):
    run = say(Clerk, user, f"My card is {SPACED} 12/28", call("pay", note=CARD))
    console = client_for(make_operator())
    address = url("thread_redact", run.thread_id, run.messages.get(role="user").pk)
    (offered,) = re.findall(r'name="text" value="([^"]*)" checked', console.get(address).text)

    console.post(address, {"text": offered})
    assert places_of(CARD) | places_of(SPACED) == set()
    assert run.messages.get(role="user").redacted
    assert AuditRecord.objects.get(action="removed").content.keys() == {"copies"}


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
        records.keep(ctx, card)
        return card

    run = say(agent_with(slow, Memories(), state_model=Wallet), user, "Pay", call("slow", card=CARD))
    assert (run.status, places_of(CARD)) == ("CANCELLED", set())


class Wallet(BaseModel):
    notes: list[str] = []
    number: int = 0
    checked: str = Field(default="0", pattern=r"^\d+$")
    kept: str = ""


@tool(idempotent=True)
def store(ctx: RunContext, card: str):
    ctx.state = Wallet(notes=[*ctx.state.notes, card], number=int(card), checked=card, kept="kept")


@tool(idempotent=True)
def clear(ctx: RunContext):
    ctx.state = Wallet()


@pytest.fixture
def cashier():
    return agent_with(store, clear, state_model=Wallet)


def test_the_state_stays_valid(user, cashier):
    run = say(cashier, user, "Keep", call("store", card=CARD), "Ok")
    remove(run, CARD)
    assert Thread.objects.get().state == {"notes": ["[removed]"], "number": 0, "checked": "0", "kept": "kept"}
    assert say(cashier, user, "More", "Ok", thread_id=run.thread_id).status == "COMPLETED"


@pytest.mark.parametrize("superseded", [False, True])
def test_a_number_that_left_the_state_goes_from_the_runs_copies(user, cashier, superseded):
    first = say(cashier, user, "Keep", call("store", card=CARD), "Ok")
    second = say(cashier, user, "Forget", call("clear"), "Ok", thread_id=first.thread_id)
    message = first.messages.get(role="user")
    if superseded:
        say(
            cashier, user, "Other", call("store", card="7"), "Ok", thread_id=first.thread_id, edit_message_id=message.pk
        )
    assert places_of(CARD) & {"Thread.state", "Run.state"} == {"Run.state"}

    console, address = client_for(make_operator()), url("thread_redact", first.thread_id, message.pk)
    assert CARD in console.get(address).text
    console.post(address, {"restore_state": "on"})
    if not superseded:
        edited = second.messages.get(role="user").pk
        say(cashier, user, "Again", "Ok", thread_id=first.thread_id, edit_message_id=edited)
    assert not places_of(CARD) & {"Thread.state", "Run.state"}
    assert Thread.objects.get().state["number"] == (7 if superseded else 0)


def test_erasure_takes_a_user_s_part_out_of_another_s_state_and_keeps_the_rest(user, cashier):
    owner = make_user()
    thread = say(cashier, owner, "Keep", call("store", card="1"), "Ok").thread
    with ScriptedModel(call("store", card=CARD), "Ok"):
        cashier.run("Mine", user=user, thread=thread)
    say(cashier, owner, "Keep", call("store", card="2"), "Theirs", thread_id=thread.pk)

    data.erase_user(user)
    assert places_of(CARD) == set()
    assert Thread.objects.get().state == {"notes": ["1", "2"], "number": 2, "checked": "2", "kept": "kept"}
    assert list(Run.objects.order_by("seq").values_list("text", flat=True)) == ["Ok", "", "Theirs"]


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
