"""What must stay in reach on the narrowest phone."""

import pytest
from playwright.sync_api import expect

from tests.browser.chats import CHAT


@pytest.mark.parametrize("height", [568, 300])
def test_send_stays_in_view_with_many_files_and_a_long_text(open_chat, height, tmp_path):
    """At 300 px, the keyboard is open."""
    chat = open_chat(CHAT, viewport={"width": 320, "height": height})
    files = [{"name": f"A long name for file {n}.txt", "mimeType": "text/plain", "buffer": b"x"} for n in range(10)]
    chat.root.get_by_label("Attach files").set_input_files(files)
    expect(chat.button("Remove")).to_have_count(10)
    chat.box.fill("A line\n" * 30)
    chat.page.screenshot(path=tmp_path / "files.png")
    expect(chat.button("Send")).to_be_in_viewport(ratio=1)
    chat.button("Remove").last.click()
    expect(chat.button("Remove")).to_have_count(9)
