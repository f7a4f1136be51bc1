"""Text files as people's programs save them reach the model intact, or are refused with the cause."""

import base64
import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.views.static import serve

from agentenkit import Agent, testing
from agentenkit.actions import data as user_data
from agentenkit.models import Attachment, Run
from agentenkit.parts import text_of
from agentenkit.testing import ScriptedModel
from tests.support.console import places_of
from tests.support.files import docx, zipped
from tests.support.users import client_for

pytestmark = pytest.mark.once

TEXT = "item;price\nCafé crème;3,50 €\n"
CRLF = TEXT.replace("\n", "\r\n")


def through_the_form(client, name, data, media_type):
    files = [SimpleUploadedFile(name, data, media_type)]
    response = client.post("/chat/send/", {"agent": "reader", "files": files}, headers={"HX-Request": "true"})
    return response.status_code, response.text


def through_the_api(client, name, data, media_type):
    url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    body = {"agent": "reader", "attachments": [{"url": url, "mediaType": media_type, "name": name}]}
    response = client.post("/api/agent/run", body, "application/json")
    return response.status_code, response.json().get("error")


@pytest.fixture(params=[through_the_form, through_the_api])
def attach_file(request, user):
    class Reader(Agent):
        name = "reader"
        access = "users"

    return lambda *file: request.param(client_for(user), *file)


@pytest.mark.parametrize(
    ("name", "data", "media_type", "text"),
    [
        ("prices.csv", CRLF.encode(), "application/vnd.ms-excel", CRLF),
        ("prices.txt", TEXT.encode("utf-8-sig"), "text/plain", TEXT),
        ("Menü für März (1).txt", TEXT.encode(), "text/plain", TEXT),
        ("PRICES.TXT", TEXT.rstrip().encode(), "application/octet-stream", TEXT.rstrip()),
        ("excel.csv", CRLF.encode("cp1252"), "text/csv", CRLF),
        ("notepad.txt", CRLF.encode("utf-16"), "text/plain", CRLF),
        ("letter.png", docx("Grüße"), "image/png", "Grüße\n"),
    ],
    ids=[
        "crlf-from-a-spreadsheet",
        "byte-order-mark",
        "accents-in-the-name",
        "upper-case-extension",
        "ansi",
        "utf-16",
        "word",
    ],
)
def test_it_reaches_the_model_intact(attach_file, name, data, media_type, text):
    assert attach_file(name, data, media_type)[0] in (200, 202)
    with ScriptedModel("Read.") as model:
        testing.finish(Run.objects.get())
    assert text_of(model.requests[0].turns[-1].parts) == f'[The attached file "{name}":]\n{text}'


def test_a_wrong_kind_is_refused_with_the_kinds_that_are_read(attach_file):
    status, message = attach_file("prices.txt", zipped({"a": "b"}), "text/plain")
    assert status == 400
    assert "“prices.txt”" in message
    assert "Word, Excel" in message
    assert not Run.objects.exists()


def test_unwritable_storage_is_a_refusal(attach_file, settings, tmp_path):
    (tmp_path / "taken").touch()
    settings.MEDIA_ROOT = tmp_path / "taken"
    assert attach_file("a.txt", b"a", "text/plain") == (503, "“a.txt” could not be stored. Please try again later.")
    assert not Run.objects.exists()


def test_a_site_that_serves_its_media_folder_gives_no_file_away(attach_file, user, rf, settings):
    attach_file("page.html", b"<svg onload=alert(1)>", "text/html")
    attachment = Attachment.objects.get()
    name, thread = attachment.file.name.rpartition("/")[2], attachment.thread_id
    assert re.fullmatch("[0-9a-f]{32}", name)
    assert name not in (attachment.pk.hex, thread.hex)

    shown = [client_for(user).get(f"/chat/?thread={thread}").text, *user_data.export_user(user, "json")]
    assert all(str(attachment.pk) in text for text in (shown[0], "".join(shown[1:])))
    assert name not in "".join(shown)
    assert places_of(name) == {"Attachment.file"}
    served = serve(rf.get("/"), attachment.file.name, settings.MEDIA_ROOT)
    served.file_to_stream.close()
    assert served["Content-Type"] == "application/octet-stream"
