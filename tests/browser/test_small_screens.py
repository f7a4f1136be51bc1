"""What must stay in reach on the narrowest phone."""

import pytest
from playwright.sync_api import expect

from tests.browser.chats import CHAT
from tests.support.models import script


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


def test_a_table_has_a_shadow_at_an_edge_that_hides_more(open_chat, tmp_path):
    chat = open_chat(CHAT, viewport={"width": 320, "height": 568})
    # The last column is empty, so that only a shadow can tell its edge from the page.
    chat.ask(script(f"| {'W' * 40} | |\n|---|---|\n| a | |\n| b | |"))
    table = chat.answers.locator(".ak-table")
    box = table.bounding_box()
    edge = {"x": box["x"] + box["width"] - 6, "y": box["y"] + box["height"] - 24, "width": 4, "height": 4}
    chat.page.screenshot(path=tmp_path / "table.png")
    with_more = chat.page.screenshot(clip=edge)
    table.evaluate("table => table.scrollLeft = table.scrollWidth")
    assert chat.page.screenshot(clip=edge) != with_more
