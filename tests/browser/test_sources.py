from playwright.sync_api import expect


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
