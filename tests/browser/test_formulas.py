from playwright.sync_api import expect

from tests.support.models import script


def test_formulas_are_typeset_fit_a_phone_and_are_copied_as_tex(open_chat):
    chat = open_chat(permissions=["clipboard-read", "clipboard-write"], viewport={"width": 320, "height": 640})
    long = " + ".join(f"x_{number}" for number in range(30))
    text = rf"For $5, $x^2$ and ${long}$ are: $$\begin{{aligned}} a &= {long} \end{{aligned}}$$"
    chat.ask(script({"text": text, "rate": 300}))
    expect(chat.answers.locator("math")).to_have_count(3)
    assert chat.answers.evaluate("prose => prose.scrollWidth <= prose.clientWidth")
    chat.button("Copy").click()
    expect(chat.button("Copy")).to_have_attribute("data-copied", "")
    assert "".join(chat.page.evaluate("navigator.clipboard.readText()").split()) == "".join(text.split())
    chat.is_the_same_after_a_reload()
