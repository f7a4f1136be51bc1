"""How the page ends a reply that is empty or cut off."""

from playwright.sync_api import expect


def test_an_empty_reply_offers_a_retry_that_repeats_no_tool(open_chat):
    chat = open_chat("/chat/?agent=faltering")
    chat.ask("Look it up", "failed")
    expect(chat.status).to_contain_text("The model gave no answer.")
    chat.is_the_same_after_a_reload()
    chat.button("Retry").click()
    expect(chat.answers).to_have_text(["It has shipped."])
    chat.reaches("idle")
    expect(chat.cards).to_have_count(1)

    chat.ask("Is it safe?")
    expect(chat.answers.last).to_have_text("It is safe to")
    expect(chat.log.locator(".ak-ending")).to_contain_text("Cut off")
