"""Picking files, and editing a message that has some."""

import json

from playwright.sync_api import expect

from tests.support.files import picture
from tests.support.models import script


def test_a_file_is_refused_when_it_is_picked_and_an_edit_removes_files(chat, mock_model):
    def pick(*files):
        chosen = [{"name": name, "mimeType": "", "buffer": data} for name, data in files]
        chat.root.get_by_label("Attach files").set_input_files(chosen)

    chips = chat.root.locator("[data-ak=chips] .ak-chip")
    pick(("film.txt", bytes(99)), ("photo.tiff", picture("TIFF", (40, 30))), ("large.txt", bytes(10 * 2**20 + 1)))
    expect(chat.error).to_contain_text("“film.txt” is not a kind of file")
    expect(chat.error).to_contain_text("“large.txt” is larger than the limit of 10.0 MB")
    pick(("kept.txt", b"kept words"))
    expect(chips).to_have_text(["photo.tiff", "kept.txt"])
    chat.ask(script("Seen."))
    expect(chat.log.get_by_alt_text("photo.tiff")).to_have_js_property("naturalWidth", 40)
    chat.log.get_by_label("Edit").click()
    expect(chips).to_have_text(["photo.tiff", "kept.txt"])
    chat.button("Remove").first.click()
    chat.box.fill(prompt := script("Again."))
    chat.box.press("Enter")
    expect(chat.answers).to_have_text(["Again."])
    expect(chips).to_have_count(0)
    sent = json.dumps(mock_model.requests(prompt)[0]["body"])
    assert ("kept words" in sent, "data:image" in sent) == (True, False)
