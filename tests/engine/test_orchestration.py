"""Networks, state and subagents."""

import pytest
from pydantic import BaseModel

from agentenkit import Ask, Network, Refused, RunContext, RunFailed, feed, testing, tool
from agentenkit.engine.runner import advance
from agentenkit.models import Run, Step, ToolCall
from agentenkit.testing import FunctionModel, ScriptedModel, call
from tests.support import models as mock
from tests.support.engine import agent_with, in_thread, results, said, transcript
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db


class Notes(BaseModel):
    items: list[str] = []
    count: int = 0


@tool
def note(ctx: RunContext, text: str) -> int:
    ctx.state.items.append(text)
    return len(ctx.state.items)


def network(*agents, **attributes):
    return agent_with(base=Network, agents=agents, **attributes)


def test_a_router_sees_the_state_the_turns_and_the_last_result(user):
    first, second, seen = agent_with(note), agent_with(), []

    def route(self, ctx):
        seen.append(
            (ctx.turn_count, list(ctx.agents_run), ctx.last_result and ctx.last_result.text, [*ctx.state.items])
        )
        ctx.state.count += 1
        return [first, second, None][ctx.turn_count]

    with ScriptedModel(call("note", text="a"), "From one", "From two") as model:
        run = network(first, second, state_model=Notes, route=route).run("Go", user=user)
    assert seen == [
        (0, [], None, []),
        (1, [first.name], "From one", ["a"]),
        (2, [first.name, second.name], "From two", ["a"]),
    ]
    assert (run.text, run.thread.state) == ("From two", {"items": ["a"], "count": 3})
    decisions = Step.objects.filter(kind="route").order_by("seq").values_list("decision", flat=True)
    assert list(decisions) == [first.name, second.name, ""]
    assert model.requests[2].turns[-1].role == "user"


def test_a_model_routes_by_descriptions_with_the_networks_model(configure):
    billing, tech, off = agent_with(description="Bills"), agent_with(description="Bugs"), agent_with(description="Off")
    off.is_enabled = lambda self, ctx: False
    model = ScriptedModel(call("select_agent", name=tech.name), "Fixed", call("done"))
    configure(MODELS={"default": ScriptedModel(), "own": model})
    assert network(billing, tech, off, model="own").run("It is broken").text == "Fixed"
    assert f"- {tech.name}: Bugs" in model.requests[0].instructions
    assert off.name not in model.requests[0].instructions


def test_a_router_can_defer_to_the_model():
    only = agent_with()
    desk = network(only, route=lambda self, ctx: Network.route(self, ctx) if ctx.turn_count else only)
    with ScriptedModel("Hello", call("done")):
        assert desk.run("Go").text == "Hello"


def test_a_router_that_never_stops_ends_at_its_limit():
    only = agent_with()
    with FunctionModel(lambda request: "Again"), pytest.raises(RunFailed, match="limit of 10 turns"):
        network(only, route=lambda self, ctx: only).run("Go")
    assert Step.objects.filter(kind="answer").count() == 10


def test_a_pause_inside_a_network_keeps_its_place(user):
    first, second = agent_with(), agent_with(tool(lambda: Ask("Sure?"), name="ask"))
    turns = []
    desk = network(
        first, second, route=lambda self, ctx: turns.append(ctx.turn_count) or [first, second, None][turns[-1]]
    )
    with ScriptedModel("One", call("ask"), "Two"):
        assert testing.answer(desk.run("Go", user=user), user, "Yes").text == "Two"
    assert turns == [0, 1, 2]


@pytest.mark.parametrize(("at", "skip"), [("answer_committed", 1), ("routed", 1), ("model_started", 2)])
def test_a_crash_between_two_agents_keeps_the_state_and_the_turn_count(at, skip):
    first, second, seen = agent_with(note), agent_with(), []

    def route(self, ctx):
        seen.append((ctx.turn_count, ctx.state.count, [*ctx.state.items]))
        ctx.state.count += 1
        return [first, second, None][ctx.turn_count]

    with ScriptedModel(call("note", text="a"), "One", "Two"):
        run = testing.crash(network(first, second, state_model=Notes, route=route).enqueue("Go"), at=at, skip=skip)
        assert testing.resume(run).text == "Two"
    assert seen == [(0, 0, []), (1, 1, ["a"]), (2, 2, ["a"])]


def test_a_network_can_be_a_member_or_a_subagent():
    def once(agent):
        return network(agent, route=lambda self, ctx: None if ctx.turn_count else agent)

    nested = once(once(agent_with()))
    with ScriptedModel(call(nested.name, task="Dig"), "Deep", "Top") as model:
        assert agent_with(nested).run("Go").text == "Top"
    assert results(model.requests[2])[0].text == "Deep"


def test_a_network_gives_structured_output():
    only = agent_with()
    desk = network(only, output_model=Notes, route=lambda self, ctx: None if ctx.turn_count else only)
    with ScriptedModel("Three", '{"count": 3}'):
        assert desk.run("Count").output == Notes(count=3)


@pytest.mark.django_db(transaction=True)
def test_state_is_given_kept_and_loses_no_write(user):
    agent = agent_with(note, state_model=Notes)
    with ScriptedModel([call("note", text=text) for text in "bcd"], "Done", call("note", text="e"), "Done"):
        thread = agent.run("Go", user=user, state={"items": ["a"]}).thread
        thread = agent.run("More", user=user, thread=thread, state={"count": 1}).thread
    assert thread.state == {"items": [*"abcde"], "count": 1}
    with pytest.raises(Refused, match="count: Input should be a valid integer"):
        agent.enqueue("Go", state={"count": "many"})


@pytest.mark.parametrize("value", ["many", ["x" * 70_000]])
def test_a_tool_that_spoils_the_state_fails_and_changes_nothing(value):
    @tool
    def spoil(ctx: RunContext):
        setattr(ctx.state, "count" if value == "many" else "items", value)

    with ScriptedModel(call("spoil"), "Sorry") as model:
        run = agent_with(spoil, state_model=Notes).run("Go")
    assert (results(model.requests[1])[0].failed, run.thread.state) == (True, {"items": [], "count": 0})


def test_subagents_have_their_own_context_and_state_and_their_usage_counts(user):
    child = agent_with(note, state_model=Notes, instructions="child")

    def model(request):
        if request.instructions == "child":
            return f"{said(request)} {results(request)[0].text}" if results(request) else call("note", text="x")
        return "Both" if results(request) else [call(child.name, task="One"), call(child.name, task="Two")]

    with FunctionModel(model):
        run = agent_with(child, state_model=Notes).run("Go", user=user)
    assert [each.result for each in run.calls.order_by("position")] == ["[('user', 'One')] 1", "[('user', 'Two')] 1"]
    assert (transcript(run.thread), run.thread.state["items"]) == ([("user", "Go"), ("assistant", "Both")], [])
    assert run.thread.output_tokens == sum(Step.objects.values_list("output_tokens", flat=True))
    nested = [entry.parent_id for entry in feed.snapshot(user, run.thread_id).page.entries if entry.agent == child.name]
    assert set(nested) == {str(each.pk) for each in run.calls.all()}


def test_a_parent_holds_no_worker_and_a_childs_card_comes_up_to_the_thread(user):
    child = agent_with(tool(lambda: "paid", name="pay", approval=True))
    with ScriptedModel(call(child.name, task="Pay"), call("pay"), "Paid", "All done"):
        run = agent_with(child).enqueue("Go", user=user)
        advance(run.thread_id, run.pk)
        run.refresh_from_db()
        assert (run.status, run.worker, run.next_wake_at) == ("RUNNING", "", None)
        assert testing.finish(run).status == "WAITING_FOR_INPUT"
        (pending,) = feed.snapshot(user, run.thread_id).status.pending
        pending.call.respond(user)
        run.refresh_from_db()
        assert run.status == "RUNNING"
        assert testing.finish(run).text == "All done"


def test_stop_reaches_every_child(user):
    grandchild = agent_with(tool(lambda: Ask("Well?"), name="ask"))
    child = agent_with(grandchild)
    with ScriptedModel(call(child.name, task="a"), call(grandchild.name, task="b"), call("ask")):
        run = agent_with(child).run("Go", user=user)
    run.stop()
    assert list(Run.objects.values_list("status", flat=True)) == ["CANCELLED"] * 3


@pytest.mark.django_db(transaction=True)
def test_stop_reaches_a_child_that_is_streaming(mock_model):
    child, task = agent_with(), mock.script({"words": 2000, "rate": 50})
    run = agent_with(child).enqueue(mock.script(mock.call(child.name, task=task)))
    working = in_thread(testing.finish, Run.objects.get())
    eventually(lambda: Step.objects.filter(agent=child.name).exclude(draft_text="").exists())
    run.stop()
    working.result(20)
    assert list(Run.objects.values_list("status", flat=True)) == ["CANCELLED"] * 2
    eventually(lambda: mock_model.requests(task)[-1]["end"] == "closed by client")


def test_subagents_go_only_to_a_set_depth():
    agent = agent_with()
    agent.tools = [agent]
    with FunctionModel(lambda r: call(agent.name, task="Down") if r.tools and not results(r) else "Up"):
        agent.run("Go")
    assert sorted(Run.objects.values_list("depth", flat=True)) == [0, 1, 2, 3]


def test_a_run_has_only_so_many_subagents_at_all_depths_together(configure):
    configure(MAX_SUBAGENTS=4)
    agent = agent_with()
    agent.tools = [agent]
    three = [call(agent.name, task="Down")] * 3
    with FunctionModel(lambda r: three if r.tools and not results(r) else "Up"):
        run = agent.run("Go")
    assert (run.text, run.descendants.count()) == ("Up", 4)
    refused = [each.result["error"] for each in ToolCall.objects.filter(status="failed")]
    assert refused
    assert all("all of its 4 subagents" in text for text in refused)


def test_a_childs_failure_is_its_parents_tool_error():
    child = agent_with(is_enabled=lambda self, ctx: ctx.run.depth == 0)
    with ScriptedModel(call(child.name, task="Try"), "It failed") as model:
        agent_with(child).run("Go")
    assert results(model.requests[1])[0].failed


def test_a_network_takes_the_state_that_its_agents_need():
    assert network(agent_with(), agent_with(note, state_model=Notes)).state_model is Notes
