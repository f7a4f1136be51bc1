"""A tool's sources, from their numbers to the answer that cites them."""

import re
from contextlib import nullcontext
from dataclasses import replace

import pytest
from pydantic import BaseModel

from agentenkit import Agent, actions, feed, testing
from agentenkit.actions import moderation, text_removal
from agentenkit.llm.types import Reply
from agentenkit.models import Message, Step, ToolCall
from agentenkit.parts import Source, Text, text_of
from agentenkit.testing import FunctionModel, ScriptedModel, call
from agentenkit.transitions import redactions, steps
from agentenkit.transitions.change import lock_thread
from agentenkit.ui.renderer import PageRenderer
from tests.agents.citing import Librarian, find_passages, give_sources

pytestmark = pytest.mark.django_db


def find(*topics):
    return call("find_passages", topics=list(topics))


def cited(run):
    return {source.number: source.passage for source in run.sources}


def last_results(model):
    return [part.text for part in model.requests[-1].turns[-1].parts]


def ask(user, *script, agent=Librarian):
    with ScriptedModel(*script):
        return testing.finish(agent.send("Hello", user=user, key="one thread"))


def stored(run):
    rows = [*Message.objects.filter(thread=run.thread).values(), *ToolCall.objects.filter(thread=run.thread).values()]
    return str(rows)


def test_the_model_sees_numbered_passages_and_the_answer_has_those_it_used(user):
    with ScriptedModel(find("tea", "mugs"), "Mugs [2], more [2] and [3].") as model:
        run = Librarian.run("Hello", user=user)
    listed = "[1] On tea (/help/tea/)\nAll about tea.\n\n[2] On mugs (/help/mugs/)\nAll about mugs."
    assert last_results(model)[0].endswith(listed)
    assert run.sources == [Source(2, "On mugs", "/help/mugs/", "All about mugs.", [8, 18])]
    assert run.text == "Mugs [2], more [2] and [3]."


def test_a_number_means_one_source_across_parallel_calls_and_turns(user):
    def cite_all(request):
        shown = dict(re.findall(r"\[(\d)\] On (\w+)", " ".join(part.text for part in request.turns[-1].parts)))
        return " ".join(f"{topic} [{number}]" for number, topic in shown.items())

    first = ask(user, [find("a", "b"), find("c")], cite_all)
    assert sorted(f"{each.title[3:]} [{each.number}]" for each in first.sources) == re.findall(r"\w \[\d\]", first.text)
    assert list(cited(first)) == [1, 2, 3]
    assert cited(ask(user, find("d"), "[1, 4]")) == {1: cited(first)[1], 4: "All about d."}


def test_a_summarised_source_can_still_be_cited(user, configure):
    ask(user, find("tea"), "Tea [1]. " + "word " * 2000)
    configure(MODELS={"default": {"MODEL": "openai:small", "CONTEXT_TOKENS": 2000}})
    with FunctionModel(lambda request: "Tea [1]."):
        run = testing.finish(Librarian.send("Again", user=user, key="one thread"))
    assert run.steps.filter(kind="summary").exists()
    assert cited(run) == {1: "All about tea."}


def test_a_new_answer_cannot_cite_what_was_taken_back(user):
    ask(user, find("kept"), "Yes.")
    run = ask(user, find("a", "b"), "Yes [3].")
    with ScriptedModel(find("c"), "[1][2][3]"):
        again = testing.finish(actions.regenerate(user, run.thread_id))
    assert cited(again) == {1: "All about kept.", 2: "All about c."}


@pytest.mark.parametrize("point", ["tool_returned", "tool_committed"])
def test_a_crash_numbers_nothing_twice(user, point):
    with ScriptedModel(find("tea"), "[1][2]"):
        run = Librarian.send("Hello", user=user)
        testing.crash(run, at=point)
        assert cited(testing.resume(run)) == {1: "All about tea."}


def test_a_stopped_answer_keeps_its_citations(user):
    run = ask(user, find("tea"), "Yes.")
    with lock_thread(run.thread_id) as change:
        steps.begin(change, step := Step(run=run, agent=run.agent))
        steps.stop(change, step, "", "Tea [1], and [")
    assert cited(run) == {1: "All about tea."}


def test_a_number_is_a_link_while_the_answer_streams(user, django_assert_num_queries):
    run = ask(user, find("tea", "mugs", "pots"), "Mugs [2].")
    follower = feed.Follower(user, run.thread_id)
    page, written = PageRenderer(follower), []
    page.render(follower.catch_up())

    def more(text):
        written.append(text)
        entry = feed.Entry("draft", "text", "assistant", "".join(written), run.agent, str(run.pk))
        delta = feed.Delta(entry, text, follower.cursor)
        with nullcontext() if page.queries(delta) else django_assert_num_queries(0):
            html = page.render([delta])
        return re.findall(r'class="ak-cite"[^>]*>([^<]*)', html), re.findall(r"<blockquote[^>]*>([^<]*)", html)

    assert more("Mugs [") == ([], [])
    assert more("2]") == (["[2]"], ["All about mugs."])
    assert more(" and `rows[3]` and `rows[2]` or [9], so [2]") == (["[2]", "[2]"], [])
    assert more(" [1, 2]") == (["[2]", "[2]", "1", "2"], ["All about tea.", "All about mugs."])
    more("\n\n```\nfirst = rows\nsecond = rows\nthird = rows[0]\n")
    assert more("fourth = rows[2]\n") == ([], [])


def test_a_reload_while_the_answer_streams_has_its_sources(user):
    run = ask(user, find("tea", "mugs"), "Yes.")
    with lock_thread(run.thread_id) as change:
        steps.begin(change, step := Step(run=run, agent=run.agent), streams=True)
    Step.objects.filter(pk=step.pk).update(draft_text="Mugs [2], not [7], and")
    entry = feed.snapshot(user, run.thread_id).page.entries[-1]
    assert entry.streaming
    assert entry.sources == [Source(2, "On mugs", "/help/mugs/", "All about mugs.", [8])]


@pytest.fixture
def delegated(user):
    class Head(Agent):
        name = "citing_head"
        access = "users"
        tools = [Librarian, find_passages]

    delegate = call(Librarian.name, task="Look")
    return ask(user, find("own"), delegate, find("used", "unused"), "So [2], not [1].", "[1][2][3]", agent=Head)


def test_a_parent_cites_what_its_subagent_cited(delegated):
    assert cited(delegated.thread.runs.get(root=delegated)) == {2: "All about used."}
    assert cited(delegated) == {1: "All about own.", 2: "All about used."}


def test_a_redacted_passage_leaves_every_answer(delegated, admin_user):
    message = ToolCall.objects.get(name="find_passages", run__root=delegated).message
    moderation.redact(admin_user, delegated.thread_id, message.pk)
    assert "about used" not in stored(delegated)
    assert cited(delegated) == {1: "All about own."}


def test_a_passage_that_is_redacted_while_the_model_answers_is_not_stored(user):
    class Slow(Librarian):
        name = "citing_slowly"

        def after_model(self, ctx, reply):
            if reply.sources:
                with lock_thread(ctx.thread.pk) as change:
                    redactions.redact(change, ToolCall.objects.get().message)

    assert "about tea" not in stored(ask(user, find("tea"), "Yes [1].", agent=Slow))


def test_removed_text_leaves_the_passage_and_the_link_stays(user, admin_user):
    run = ask(user, call("give_sources", sources=[{"text": "Call Zebedee."}]), "Zebedee knows [1].")
    text_removal.remove_text(admin_user, run.thread_id, "Zebedee")
    assert "Zebedee" not in stored(run)
    assert run.sources[0].positions == [len(run.messages.order_by("seq").last().text) - 1]


@pytest.mark.parametrize(
    ("rewrite", "expected"),
    [
        (lambda text: f"Note. {text}", {1: "All about a.", 2: "All about b."}),
        (lambda text: text.replace("Secret [1]", "…"), {2: ""}),
    ],
)
def test_a_guard_that_rewrites_the_answer_keeps_the_links_but_no_passage(user, rewrite, expected):
    class Guarded(Librarian):
        name = "citing_guarded"

        def after_model(self, ctx, reply):
            return replace(reply, parts=[Text(rewrite(text_of(reply.parts)))]) if reply.sources else reply

    run = ask(user, find("a", "b"), "Secret [1] and [2]", agent=Guarded)
    assert (cited(run), run.sources[-1].positions) == (expected, [len(run.text)])


def test_a_providers_search_gets_other_numbers(user):
    class Searching:
        async def complete(self, request, listener):
            return Reply([Text("Tea [1]. Rain.")], sources=[Source(1, "Web", "https://a.test/", "Wet.", [14])])

    class Both(Librarian):
        name = "citing_both"

        def get_model(self, ctx):
            return {"MODEL": Searching()} if ctx.thread.source_count else None

    with ScriptedModel(find("tea", "mugs")):
        assert cited(Both.run("Hello", user=user)) == {1: "All about tea.", 3: "Wet."}


def test_an_array_in_structured_output_is_no_citation(user):
    class Answer(BaseModel):
        ids: list[int]
        why: str

    class Structured(Agent):
        name = "citing_structured"
        tools = [find_passages]
        output_model = Answer

    with ScriptedModel(find("a", "b"), '{"ids": [1], "why": "See [2]"}') as model:
        assert list(cited(Structured.run("Hello", user=user))) == [2]
    assert "square brackets" not in last_results(model)[0]


def test_a_documents_footnotes_are_no_numbers_to_cite(user):
    source = {"title": "A\n[2] B", "url": "javascript:x", "passage": "Known.[2] Use `rows[2]`."}
    with ScriptedModel(call(give_sources.name, sources=[source]), "[1]") as model:
        run = Librarian.run("Hello", user=user)
    assert last_results(model)[0].endswith("[1] A (2) B\nKnown.(2) Use `rows[2]`.")
    assert (run.sources[0].url, run.sources[0].passage) == ("", source["passage"])


def test_long_passages_do_not_push_out_the_result(user, configure):
    configure(MAX_RESULT_CHARS_FOR_MODEL=500)
    with ScriptedModel(call(give_sources.name, sources=[{"passage": "x" * 9000}]), "[1]") as model:
        run = Librarian.run("Hello", user=user)
    assert last_results(model)[0].startswith("Found.\n\nSources.")
    assert len(run.sources[0].passage) == 4000


def test_redacting_a_replaced_call_leaves_the_source_that_now_has_its_number(user, admin_user):
    run = ask(user, find("old"), "Yes [1].")
    replaced = ToolCall.objects.get().message
    with ScriptedModel(find("new"), "Yes [1]."):
        again = testing.finish(actions.regenerate(user, run.thread_id))
    moderation.redact(admin_user, run.thread_id, replaced.pk)
    assert "about old" not in stored(run)
    assert cited(again) == {1: "All about new."}
