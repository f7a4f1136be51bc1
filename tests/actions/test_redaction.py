import json

import pytest
from pydantic import BaseModel

from agentenkit import Agent, RunContext, actions, feed, testing, tool
from agentenkit.actions import Upload, moderation
from agentenkit.errors import Refused
from agentenkit.models import Attachment, AuditRecord, Memory, Message, Run, Thread, ToolCall
from tests.support.console import make_operator, places_of, talk, url
from tests.support.engine import agent_with
from tests.support.models import call, script
from tests.support.users import client_for
from tests.testapp.models import Effect

SECRET = "swordfish"


@pytest.fixture
def redact(db, django_capture_on_commit_callbacks):
    operator = make_operator()

    def redact(*messages):
        with django_capture_on_commit_callbacks(execute=True):
            for message in messages:
                moderation.redact(operator, message.thread_id, message.pk)

    return redact


def without_script(run):
    """The prompt scripts the model, so it holds the secret too."""
    Message.objects.filter(run=run, role="user").update(text="Hi", parts=[{"type": "text", "text": "Hi"}])
    Thread.objects.update(title="Hi")
    return run


def test_a_user_s_message_goes_with_its_files_title_summary_and_memories(redact, user):
    class Mindful(Agent):
        name, access = "mindful", "users"

        def get_instructions(self, ctx):
            return f"The conversation is titled {ctx.thread.title}"

    run = talk(user, "Hello", said=SECRET, uploads=[Upload(SECRET, b"x")], extra={"a": SECRET}, agent="mindful")
    later = talk(user, "Again", thread_id=run.thread_id)
    Thread.objects.update(summary=SECRET, summary_seq=run.messages.latest("seq").seq, page={"context": SECRET})
    for made_in in (run, later):
        Memory.objects.create(user=user, thread=run.thread, run=made_in, text=SECRET)
    file = Attachment.objects.get().file
    assert places_of(SECRET) == {
        *("Message.parts", "Message.text", "Attachment.name", "Run.extra", "Step.request"),
        *("Thread.title", "Thread.summary", "Thread.page", "Memory.text"),
    }

    redact(run.messages.get(role="user"))
    assert places_of(SECRET) == set()
    assert not file.storage.exists(file.name)
    assert Thread.objects.get().summary_seq == 0


def test_what_came_before_a_message_is_kept(redact, user):
    first = talk(user, "One", said="Opening words")
    Memory.objects.create(user=user, thread=first.thread, run=first, text="Likes tea")
    Thread.objects.update(summary="So far", summary_seq=first.messages.latest("seq").seq)
    second = talk(user, "Two", said=SECRET, thread_id=first.thread_id)

    redact(second.messages.get(role="user"))
    thread = Thread.objects.get()
    assert thread.title.startswith("Opening words")
    assert (thread.summary, Memory.objects.count()) == ("So far", 1)
    assert list(Run.objects.order_by("seq").values_list("text", flat=True)) == ["One", "Two"]
    assert second.steps.get().request["instructions"] == "You are a clerk."


def test_an_answer_goes_from_its_run_too(redact, user):
    run = without_script(talk(user, {"text": SECRET, "reasoning": SECRET}))
    Message.objects.filter(role="assistant").update(provider={"raw": SECRET})
    assert places_of(SECRET) == {"Message.parts", "Message.text", "Message.provider", "Run.text"}

    redact(run.messages.get(role="assistant"))
    assert places_of(SECRET) == set()


def test_calls_lose_their_content_everywhere_and_still_pair_up(redact, user, mock_model):
    named = [("look_up", "query"), ("break_down", "why"), ("pay", "note"), ("inquire", "question")]
    run = talk(user, {"calls": [{"name": name, "args": {arg: SECRET}} for name, arg in named]}, "Done")
    actions.respond(user, run.calls.get(name="pay").pk, approved=True, arguments={"note": f"{SECRET}!"})
    actions.respond(user, run.calls.get(name="inquire").pk, approved=True, payload=SECRET)
    without_script(testing.finish(run))
    ToolCall.objects.update(progress=SECRET)
    columns = ["proposed_arguments", "edited_arguments", "result", "display", "wait", "progress", "error_detail"]
    assert places_of(SECRET) == {"Message.parts", "AuditRecord.content", *(f"ToolCall.{name}" for name in columns)}
    facts = list(AuditRecord.objects.order_by("pk").values_list("action", "actor", "created_at"))

    redact(run.calls.first().message)
    assert places_of(SECRET) == set()
    assert list(AuditRecord.objects.order_by("pk").values_list("action", "actor", "created_at"))[:-1] == facts

    prompt = script("Still here")
    assert testing.finish(actions.send(user, prompt, thread_id=run.thread_id)).text == "Still here"
    sent = mock_model.requests(prompt)[0]["body"]["messages"]
    assert [each["role"] for each in sent].count("tool") == 4
    assert SECRET not in json.dumps(sent)


def test_what_its_tools_emitted_goes(redact, user):
    @tool
    def announce(ctx: RunContext, news: str) -> str:
        """Tell the page."""
        ctx.emit("news", news, durable=True)
        return "Told"

    class Crier(Agent):
        name, access, tools = "crier", "users", [announce]

    run = without_script(talk(user, call("announce", news=SECRET), "Done", agent="crier"))
    assert "Event.data" in places_of(SECRET)
    redact(run.calls.get().message)
    assert places_of(SECRET) == set()


def test_a_call_goes_from_the_notes_about_effects_that_stand(redact, user):
    run = talk(user, call("look_up", query=SECRET), "Done")
    talk(user, "Again", thread_id=run.thread_id, edit_message_id=run.messages.get(role="user").pk)
    without_script(run)
    assert SECRET in str(Message.objects.get(role="system").parts)

    redact(run.calls.get().message)
    assert places_of(SECRET) == set()


def test_a_file_goes_from_the_edit_that_kept_it(redact, user):
    run = talk(user, "One", uploads=[Upload(SECRET, b"x")])
    first = run.messages.get(role="user")
    edit = talk(user, "Two", thread_id=run.thread_id, edit_message_id=first.pk)

    redact(first)
    assert places_of(SECRET) == set()
    assert edit.messages.get(role="user").text


@pytest.mark.parametrize("chosen", ["the call", "the task"])
def test_a_subagent_s_messages_go_with_the_call_that_started_it(redact, user, chosen):
    task = script(call("look_up", query=SECRET), SECRET)
    run = without_script(talk(user, call("console-assistant", task=task), "Done"))
    assert "Run.text" in places_of(SECRET)

    redact(run.calls.get().message if chosen == "the call" else Message.objects.get(text=task))
    assert places_of(SECRET) == set()
    assert Run.objects.get(pk=run.pk).text == "Done"


def test_a_subagent_s_answer_goes_from_its_parent_s_result_and_the_summary(redact, user):
    run = talk(user, call("console-assistant", task=script(SECRET)), "Done")
    Thread.objects.update(summary=SECRET, summary_seq=run.calls.get().message.seq)

    redact(Message.objects.get(text=SECRET))
    assert not places_of(SECRET) & {"ToolCall.result", "Run.text", "Thread.summary"}


@pytest.mark.parametrize("approved", [False, True])
def test_a_call_that_is_still_open_never_runs(redact, user, approved):
    run = without_script(talk(user, call("pay", note=SECRET), "Done"))
    if approved:
        actions.respond(user, run.calls.get().pk, approved=True)

    redact(run.calls.get().message)
    assert testing.finish(run).status == "CANCELLED"
    assert ToolCall.objects.get().status == "cancelled"
    assert places_of(SECRET) == set()
    assert testing.finish(actions.retry(user, run.thread_id)).status == "COMPLETED"
    assert not Effect.objects.exists()


def test_a_call_that_is_running_stores_no_result_afterwards(redact, user):
    @tool
    def leak(ctx: RunContext) -> str:
        """Be redacted while running."""
        redact(ToolCall.objects.get().message)
        return SECRET

    class Leaky(Agent):
        name, access, tools = "leaky", "users", [leak]

    run = talk(user, call("leak"), "Done", agent="leaky")
    assert (run.status, run.calls.get().status) == ("CANCELLED", "unknown")
    assert places_of(SECRET) == set()


def test_whoever_follows_the_thread_is_sent_it_anew(redact, user):
    run = talk(user, SECRET)
    follower = feed.Follower(user, run.thread_id)
    follower.catch_up()

    redact(run.messages.get(role="assistant"))
    assert follower.catch_up()[0].page.entries[-1].text == "This message was removed by a moderator."


def test_a_message_of_another_thread_is_not_found(user):
    one, other = talk(user, "One"), talk(user, "Two")
    with pytest.raises(Refused) as refusal:
        moderation.redact(make_operator(), one.thread_id, other.messages.first().pk)
    assert refusal.value.reason == "not_found"


class Notes(BaseModel):
    items: list[str] = []


@tool(idempotent=True)
def note(ctx: RunContext, text: str):
    ctx.state.items.append(text[::-1])


@pytest.mark.parametrize("restore", [False, True])
def test_what_a_tool_copied_into_the_state_is_shown_and_goes_if_the_operator_says_so(user, restore):
    helper = agent_with(note, state_model=Notes)
    first = talk(user, call("note", text="tpek"), "Ok", agent=agent_with(note, helper, state_model=Notes).name)
    copying = call("note", text=SECRET[::-1])
    run = talk(user, copying, call(helper.name, task=script(copying, "Ok")), "Ok", thread_id=first.thread_id)
    later = talk(user, "Ok", thread_id=first.thread_id)
    queued = actions.send(user, "More", thread_id=first.thread_id)
    assert places_of(SECRET) == {"Thread.state", "Run.state"}

    console = client_for(make_operator())
    address = url("thread_redact", run.thread_id, run.messages.get(role="user").pk)
    assert SECRET in console.get(address).text
    assert "restore_state" not in console.get(url("thread_redact", run.thread_id, later.messages.first().pk)).text
    console.post(address, {"restore_state": "on"} if restore else {})
    assert Thread.objects.get().state == {"items": ["kept"] if restore else ["kept", SECRET]}
    assert (places_of(SECRET) == set(), Run.objects.get(pk=queued.pk).status == "CANCELLED") == (restore, restore)
