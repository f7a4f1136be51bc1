from playwright.sync_api import expect

from tests.support.models import call, script


def test_an_answer_links_and_lists_its_sources(open_chat):
    chat = open_chat("/chat/?agent=citing")
    chat.ask("Weather?")
    expect(chat.log.locator(".ak-answer .ak-prose")).to_have_text(
        "It rains in Oslo.[1] Returns are free for 30 days.[2]"
    )
    expect(chat.log.get_by_role("link", name="[2]")).to_have_attribute("href", "/terms/")
    expect(chat.log.get_by_role("link", name="Forecast for <b>Oslo</b>")).to_be_visible()
    chat.is_the_same_after_a_reload()
    chat.log.get_by_text("Passage").click()
    expect(chat.log.get_by_text("Rain all day.")).to_be_visible()


def test_a_cited_number_shows_its_passage(open_chat):
    sources = [
        {"title": "Unused", "url": "/unused/", "passage": "Not cited."},
        {"title": "Returns", "url": "/returns/", "passage": "Within <b>30</b> days. " * 30},
        {"title": "Unsafe", "url": "javascript:alert(1)", "passage": "No address."},
    ]
    chat = open_chat("/chat/?agent=citing_librarian")
    chat.page.set_viewport_size({"width": 360, "height": 640})
    chat.ask(script(call("give_sources", sources=sources), {"text": "A month [2], or so [2, 3]. Not [9].", "rate": 50}))
    answer = chat.log.locator(".ak-answer")
    expect(answer.locator(".ak-prose a")).to_have_text(["[2]", "2", "3"])
    expect(answer.get_by_role("listitem").locator("> :first-child")).to_have_text(["Returns", "Unsafe"])
    expect(chat.log.get_by_text("Unused", exact=True)).to_be_hidden()
    chat.is_the_same_after_a_reload()

    answer.get_by_role("link", name="[2]").click()
    passage = chat.page.get_by_role("dialog", name="Returns")
    expect(passage).to_contain_text("Within <b>30</b> days.")
    expect(passage).to_be_in_viewport(ratio=1)
    expect(passage.get_by_role("link")).to_have_attribute("href", "/returns/")
    chat.page.keyboard.press("Escape")
    expect(chat.page.locator(".ak-passage")).to_have_count(0)
    expect(answer.get_by_role("link", name="[2]")).to_be_focused()
    answer.get_by_role("link", name="3", exact=True).click()
    expect(chat.page.get_by_role("dialog", name="Unsafe")).to_contain_text("No address.")
    assert "javascript:" not in answer.inner_html()


def test_a_number_shows_its_passage_while_the_answer_streams(open_chat):
    chat = open_chat("/chat/?agent=citing_librarian")
    text = "Mugs [2] break, not [9], and tea [1] is hot. " + "More. " * 10
    chat.send(
        script(call("find_passages", topics=["tea", "mugs", "pots"]), {"text": text, "rate": 50, "fault": "stall"})
    )
    answer = chat.log.locator(".ak-answer[data-streaming]")
    for _ in ("live", "reloaded"):
        expect(answer.locator(".ak-prose a")).to_have_text(["[2]", "[1]"])
        expect(answer.locator(".ak-prose")).to_contain_text("Mugs [2] break, not [9], and tea [1] is hot.")
        expect(answer.locator(".ak-cited a")).to_have_text(["On tea", "On mugs"])
        answer.get_by_role("link", name="[2]").click()
        expect(chat.page.get_by_role("dialog", name="On mugs")).to_contain_text("All about mugs.")
        chat.reload()
    chat.button("Stop").click()
    chat.reaches("stopped")
    chat.is_the_same_after_a_reload()
