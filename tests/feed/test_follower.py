"""The follower by itself: pieces are handed to it, dropped and repeated by the test."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agentenkit import actions, testing
from agentenkit.bus import Piece
from agentenkit.feed import Cursor, Delta, Follower, Gone, Snapshot, page_of, snapshot
from agentenkit.models import Step
from agentenkit.testing import ScriptedModel
from agentenkit.transitions import steps
from agentenkit.transitions.change import lock_thread
from tests.support.engine import agent_with
from tests.support.users import make_user

pytestmark = pytest.mark.django_db


@pytest.fixture
def step(user):
    """A step that has begun to stream."""
    testing.crash(actions.send(user, "Go", agent=agent_with().name), at="model_started")
    return Step.objects.get()


def piece(step, offset, text, kind="text"):
    return Piece(str(step.run.thread_id), str(step.pk), step.seq, kind, offset, text)


def save(step, text, reasoning=""):
    steps.save_drafts([steps.DraftUpdate(step.pk, 0, reasoning, 0, text)])


def text(updates):
    return "".join(update.text for update in updates if isinstance(update, Delta))


def following(user, step, cursor=None):
    follower = Follower(user, step.run.thread_id, cursor)
    return follower, follower.catch_up()


def test_pieces_need_no_query_and_a_repeat_adds_nothing(user, step):
    follower, _ = following(user, step)
    pieces = [piece(step, 0, "Hm. ", "reasoning"), piece(step, 4, "one "), piece(step, 4, "one two")]
    with CaptureQueriesContext(connection) as queries:
        heard = [update for each in pieces for update in follower.add_piece(each)]
    assert [(each.entry.kind, each.text) for each in heard] == [
        ("reasoning", "Hm. "),
        ("text", "one "),
        ("text", "two"),
    ]
    assert (len(queries), follower.cursor) == (0, Cursor(step.seq, str(step.pk), 11))


def test_a_gap_is_closed_from_the_saved_draft(user, step):
    follower, _ = following(user, step)
    assert (follower.add_piece(piece(step, 8, "three")), follower.has_gap) == ([], True)
    save(step, "one two ")
    assert (text(follower.catch_up()), follower.has_gap) == ("one two three", False)


def test_a_client_that_is_ahead_of_the_saved_draft_gets_no_word_twice(user, step):
    save(step, "one ")
    follower, first = following(user, step, Cursor(step.seq, str(step.pk), 8))
    with lock_thread(step.run.thread_id) as change:
        steps.stop(change, step, "", "one two three")
    assert text(first + follower.catch_up()) == "three"


def test_an_unfinished_answer_is_replaced_and_its_worker_is_no_longer_heard(user, step):
    follower, _ = following(user, step)
    follower.add_piece(piece(step, 0, "half "))
    with ScriptedModel("Whole answer"):
        testing.resume(step.run)
    updates = follower.catch_up() + follower.add_piece(piece(step, 5, "more"))
    assert [entry.text for entry in updates[0].page.entries] == ["Go"]
    assert text(updates) == "Whole answer"
    save(step, "late")
    assert Step.objects.get(pk=step.pk).draft_text == ""


@pytest.mark.parametrize("cursor", [Cursor(10**6), Cursor(1, "unknown", 5), Cursor.parse("nonsense")])
def test_a_cursor_that_cannot_be_continued_gets_a_snapshot(user, step, cursor):
    assert any(isinstance(update, Snapshot) for update in following(user, step, cursor)[1])


def test_only_someone_who_saw_a_thread_is_told_that_it_was_deleted(user, step):
    follower, _ = following(user, step)
    assert following(make_user(), step)[1] == [Gone(deleted=False)]
    actions.delete_thread(user, step.run.thread_id)
    assert (follower.catch_up(), following(make_user(), step)[1]) == ([Gone(deleted=True)], [Gone(deleted=False)])


def test_pages_hold_every_entry_once(user):
    thread = agent_with().import_history([{"role": "user", "text": str(n)} for n in range(100)], user=user)
    page = snapshot(user, thread.pk).page
    texts = [entry.text for entry in page.entries]
    while page.before:
        page = page_of(thread, page.before)
        texts = [entry.text for entry in page.entries] + texts
    assert texts == [str(n) for n in range(100)]


def test_a_queued_run_says_so_when_no_worker_is_running(user):
    run = actions.send(user, "Go", agent=agent_with().name)
    assert snapshot(user, run.thread_id).status.label == "No worker is running"
