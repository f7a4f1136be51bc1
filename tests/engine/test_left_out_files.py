"""No file ruins a thread: it is left out, and the person and the model are told."""

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage

from agentenkit import actions, feed, testing
from agentenkit.actions import Upload, moderation, text_removal
from agentenkit.llm.types import Media, ModelFailure
from agentenkit.models import Attachment
from agentenkit.parts import text_of
from agentenkit.testing import FunctionModel
from tests.support.console import make_operator, places_of
from tests.support.engine import agent_with
from tests.support.files import PNG, docx, pdf, picture
from tests.support.models import script

pytestmark = [pytest.mark.django_db, pytest.mark.once]


def link(name):
    return Upload(name, url=f"https://example.com/{name}", media_type="image/png")


def media(request):
    return [part.name for turn in request.turns for part in turn.parts if isinstance(part, Media)]


def text(request):
    return "\n".join(text_of(turn.parts) for turn in request.turns)


class Chat(FunctionModel):
    """A thread with a model that fails each request for which `refuses` is true."""

    def __init__(self, user, refuses=lambda request: False, code="rejected", detail="Bad request"):
        super().__init__(self.answer)
        self.user, self.refuses, self.failure = user, refuses, (code, detail)
        self.agent, self.thread, self.requests = agent_with(), None, []

    def answer(self, request):
        self.requests.append(request)
        return ModelFailure(*self.failure) if self.refuses(request) else "Fine"

    def send(self, *uploads, prompt="Look", **options):
        run = actions.send(self.user, prompt, agent=self.agent.name, thread_id=self.thread, uploads=uploads, **options)
        self.thread = run.thread_id
        return run

    def ask(self, *uploads, **options):
        return testing.finish(self.send(*uploads, **options)).status

    def shown(self, role="system"):
        return [entry.text for entry in feed.snapshot(self.user, self.thread).page.entries if role in (entry.role, "")]


@pytest.mark.parametrize(
    ("code", "detail"), [("rejected", "Bad request"), ("unavailable", "500: image input is not supported")]
)
def test_only_the_refused_file_is_left_out_and_later_requests_extend_that_one(user, code, detail):
    with Chat(user, lambda request: "bad" in media(request), code, detail) as chat:
        assert [chat.ask(link("old")), chat.ask(link("a"), link("bad"), link("b"))] == ["COMPLETED"] * 2
        before = len(chat.requests)
        chat.ask()
    first, second = chat.requests[before - 1 :]
    assert second.turns[: len(first.turns)] == first.turns
    assert media(second) == ["old", "a", "b"]
    assert '"bad" was left out' in text(second)
    assert chat.shown("")[3:] == ["“bad” was left out: the model refused the request with it.", "Fine", "Look", "Fine"]


def test_of_too_many_files_the_old_ones_go(user):
    with Chat(user, lambda request: len(media(request)) > 2) as chat:
        chat.ask(link("a"), link("b"))
        chat.ask(link("c"))
        assert "c" in media(chat.requests[-1])
        assert chat.ask(*map(link, "defghi")) == "COMPLETED"
    assert media(chat.requests[-1]) == ["i"]


def test_a_refused_pdf_is_sent_as_text(user):
    with Chat(user, media) as chat:
        assert chat.ask(Upload("a.pdf", pdf("Total 42"))) == "COMPLETED"
    assert "## Page 1\n\nTotal 42" in text(chat.requests[-1])
    assert "only its text" in chat.shown()[0]


def test_a_server_known_to_take_no_pdf_is_sent_its_text_at_once(user, configure, mock_model):
    configure(MODELS={"default": {"MODEL": "ollama:llama3", "BASE_URL": mock_model.url}})
    chat, prompt = Chat(user), script("Fine")
    assert chat.ask(Upload("a.pdf", pdf("Total 42")), prompt=prompt) == "COMPLETED"
    (request,) = mock_model.requests(prompt)
    assert "Total 42" in str(request["body"])


def test_a_refusal_for_another_reason_leaves_nothing_out(user):
    with Chat(user, lambda request: True) as chat:
        assert chat.ask(link("a")) == "FAILED"
        chat.refuses = lambda request: False
        chat.ask()
    assert (media(chat.requests[-1]), chat.shown()) == (["a"], [])


def test_a_file_that_crashes_the_server_is_left_out_of_the_next_message(user, configure):
    configure(RETRY_SECONDS=0.001)
    with Chat(user, media, "unavailable", "Internal error") as chat:
        first = chat.ask(link("a"), Upload("a.pdf", pdf("Total 42")))
        assert [first, chat.ask(), chat.ask()] == ["FAILED", "COMPLETED", "COMPLETED"]
    assert len(chat.shown()) == 1
    assert "Total 42" in text(chat.requests[-1])


def test_an_older_file_that_crashes_the_server_is_left_out_too(user, configure):
    configure(RETRY_SECONDS=0.001)
    with Chat(user, code="unavailable", detail="Internal error") as chat:
        chat.ask(link("a"))
        chat.refuses = media
        assert [chat.ask(), chat.ask(), chat.ask()] == ["FAILED", "COMPLETED", "COMPLETED"]


def test_a_rate_limit_that_names_images_leaves_nothing_out(user, configure):
    configure(RETRY_SECONDS=0.001)
    with Chat(user, code="rate_limited", detail="Rate limit reached on input-images per min") as chat:
        chat.refuses = lambda request: len(chat.requests) == 1
        chat.ask(link("a"))
    assert (media(chat.requests[-1]), chat.shown()) == (["a"], [])


def test_a_file_that_the_content_filter_stops_is_left_out(user):
    with Chat(user, lambda request: "rude" in text(request), "content") as chat:
        assert chat.ask(Upload("a.txt", b"rude")) == "COMPLETED"
        chat.ask(link("a"))
        chat.refuses = media
        assert [chat.ask(), chat.ask()] == ["FAILED", "COMPLETED"]


def test_what_overflows_the_context_does_not_fail_the_next_message(user):
    with Chat(user, lambda request: len(text(request)) > 2000, "context_length") as chat:
        assert chat.ask(Upload("long.txt", b"word " * 9000), Upload("short.txt", b"brief")) == "COMPLETED"
        assert "brief" in text(chat.requests[-1])
        assert chat.shown() == ["“long.txt” was left out: it is too long for the model."]
        assert [chat.ask(prompt="word " * 6000), chat.ask()] == ["FAILED", "COMPLETED"]


def test_a_file_that_storage_refuses_is_left_out_until_it_is_back(user, monkeypatch):
    with Chat(user) as chat:
        chat.ask(Upload("a.txt", b"brief"))
        with monkeypatch.context() as patched:
            patched.setattr(FileSystemStorage, "open", lambda *args: 1 / 0)
            assert [chat.ask(), chat.ask()] == ["COMPLETED"] * 2
        assert '"a.txt" was left out' in text(chat.requests[-1])
        chat.ask()
    assert "brief" in text(chat.requests[-1])
    assert chat.shown() == ["“a.txt” could not be read from storage. It was left out."]


def test_a_job_goes_on_without_the_files_that_cannot_be_read(user, configure):
    configure(MAX_UPLOAD_BYTES=100, MAX_UPLOADS=3, MAX_TEXT_FILE_CHARS=5)
    files = {"binary": bytes(9), "large": b"x" * 101, "long": b"1234567", "extra": b"x"}
    with Chat(user) as chat:
        run = chat.agent.enqueue("Look", user=user, attachments=[ContentFile(d, name=n) for n, d in files.items()])
        chat.thread = testing.finish(run).thread_id
    assert text(chat.requests[0]).count("was left out") == 3
    assert "12345\n[Shortened" in text(chat.requests[0])
    assert all(f"“{name}”" in chat.shown()[0] for name in files)


def test_files_of_an_earlier_release_are_prepared_once(user):
    photo = picture("JPEG", (3000, 2000))
    with Chat(user) as chat:
        run = chat.send(Upload("whole", b"a"), Upload("cut", b"b"))
        for row, data in zip(Attachment.objects.order_by("-name"), [photo, photo[:2000]], strict=True):
            row.media_type = "image/jpeg"
            row.file.save("upload", ContentFile(data))
        testing.finish(run)
        chat.ask()
    sent = chat.requests[0].turns[0]
    assert sent == chat.requests[1].turns[0]
    assert sent.parts[1].data == Attachment.objects.get(name="whole").read(prepared=True) != photo
    assert chat.shown() == ["“cut” is damaged or incomplete. It was left out."]


def test_an_edit_removes_the_files_that_it_names(user):
    with Chat(user) as chat:
        chat.ask(Upload("a", PNG), link("b"), link("c"))
        entry = feed.snapshot(user, chat.thread).page.entries[0]
        removed = [f"/api/attachments/{entry.files[0].attachment}", entry.files[1].url]
        chat.ask(prompt="", edit_message_id=entry.id, remove_files=removed)
    assert media(chat.requests[-1]) == ["c"]


def test_the_notice_is_delivered(user):
    with Chat(user, media) as chat:
        chat.agent = agent_with(deliver=lambda self, ctx, entry: delivered.append(entry.text))
        delivered = []
        chat.ask(link("a"))
    assert delivered == [*chat.shown(), "Fine"]


def test_redaction_removes_the_notice_that_names_a_file(user):
    with Chat(user, media) as chat:
        chat.ask(link("swordfish"))
    moderation.redact(make_operator(), chat.thread, feed.snapshot(user, chat.thread).page.entries[0].id)
    assert not places_of("swordfish")


def test_removing_text_replaces_a_document_that_has_it(user, django_capture_on_commit_callbacks):
    with Chat(user) as chat:
        chat.ask(Upload("a.docx", docx("Pay swordfish today")))
    old = Attachment.objects.get()
    with django_capture_on_commit_callbacks(execute=True):
        assert text_removal.remove_text(make_operator(), chat.thread, "swordfish") == 1
    new = Attachment.objects.get()
    assert (old.read(), old.read(prepared=True), new.name) == (None, None, "a.docx.txt")
    assert new.read() == new.read(prepared=True)
    assert b"swordfish" not in new.read()
