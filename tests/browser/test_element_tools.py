"""Tools and context that a page declares in HTML alone."""

import re
import uuid

import pytest
from playwright.sync_api import expect

from tests.browser.piloted import EMBED
from tests.pages.refusing import FORM, Move
from tests.support.models import call
from tests.support.waiting import eventually
from tests.testapp.models import Effect

FIELDS = """
<label>Name <input name="name" maxlength="10" required></label>
<input type="number" name="age" min="1" aria-label="Age"><input type="date" name="on" aria-label="Day">
<label>Size <select name="size"><option value="s">Small</option><option value="l">Large</option></select></label>
<label><input type="checkbox" name="gift">Gift</label>
<input type="radio" name="speed" value="slow" checked><input type="radio" name="speed" value="fast">
<input type="checkbox" name="extras" value="bag"><input type="checkbox" name="extras" value="card">
<input type="hidden" name="token" value="sesame"><input type="password" name="password" value="sesame">
<input name="shown" autocomplete="current-password" value="sesame"><input type="file" name="file">
<button>Order</button><button type="reset">Clear</button>"""
VALUES = {"name": "Ada", "age": 36, "on": "2030-01-02", "size": "l", "gift": True, "speed": "fast", "extras": ["card"]}


@pytest.fixture
def key():
    return uuid.uuid4().hex


@pytest.fixture
def open_form(open_piloted, key):
    def open_page(attributes, how="hx-post"):
        form = f'<form data-agent-tool="order" {attributes} method="post" {how}="/host/tools/record/{key}/">'
        return open_piloted(f"{{% htmx_script %}}{form}{FIELDS}</form>{EMBED}", lax=1)

    return open_page


def posts(key):
    return list(Effect.objects.filter(key=key).values_list("value", flat=True))


def test_a_forms_fields_are_its_parameters_but_never_a_password_a_file_or_a_hidden_one(open_form, key):
    chat = open_form('data-agent-submit data-agent-description="Place an order."')
    assert chat.use("order", **VALUES) == {"status": "submitted", "values": VALUES}
    (posted,) = posts(key)
    assert "name=Ada&age=36&on=2030-01-02&size=l&gift=on&speed=fast&extras=card&token=sesame" in posted
    assert "sesame" not in str(chat.bodies)
    tool = chat.tools(0)["order"]
    fields = tool["parameters"]["properties"]
    assert (tool["description"], tool["parameters"]["required"]) == ("Place an order.", ["name"])
    assert list(fields) == list(VALUES)
    assert fields["size"] == {"type": "string", "enum": ["s", "l"], "description": 'Size; "s": Small; "l": Large'}
    assert [fields[name]["type"] for name in ("age", "gift", "extras")] == ["number", "boolean", "array"]


def test_values_that_do_not_fit_are_an_error_and_nothing_is_submitted(open_form, key):
    chat = open_form("data-agent-submit")
    wrong = [{"token": "x"}, {"password": "x"}, {"size": "xl"}, {"on": "soon"}, {"gift": "no"}, {"name": "x" * 11}]
    calls = [{"name": "order", "args": {"name": "Ada"} | each} for each in wrong] + [{"name": "order", "args": {}}]
    chat.play({"calls": calls})
    expected = [
        "no field .*token",
        "no field .*password",
        *(f"{name}.* must fit" for each in wrong[2:] for name in each),
    ]
    for pattern, result in zip([*expected, "not submitted. name:"], chat.results, strict=True):
        assert re.search(pattern, result["error"])
    expect(chat.page.get_by_label("Name", exact=True)).to_have_value("")
    assert posts(key) == []


@pytest.mark.parametrize("how", ["hx-post", "action"])
def test_a_form_is_only_filled_in_until_the_person_submits_it(open_form, key, how):
    chat = open_form("", how)
    chat.play(call("order", name="Ada"), phase="waiting")
    expect(chat.page.locator("form[data-agent-filled] [name=name]")).to_have_value("Ada")
    assert posts(key) == []
    thread = chat.thread
    chat.page.locator("[name=name]").fill("Grace")
    chat.page.get_by_role("button", name="Order", exact=True).click()
    expect(chat.page.get_by_text("Recorded")).to_be_visible()
    eventually(lambda: thread.runs.get().status == "COMPLETED")
    assert (chat.results[0]["status"], chat.results[0]["values"]["name"]) == ("submitted", "Grace")
    assert ("not known" in chat.results[0].get("note", "")) == (how == "action")
    assert len(posts(key)) == 1


def test_the_person_may_dismiss_a_filled_form_or_the_page_may_drop_it(open_form, key):
    chat = open_form("")
    for act, told in [
        (chat.button("Dismiss").click, "dismissed"),
        (chat.page.get_by_role("button", name="Clear").click, "dismissed"),
        (lambda: chat.js('document.querySelector("[data-agent-tool]").remove()'), "left the page"),
    ]:
        chat.play(call("order", name="Ada"), phase="waiting")
        expect(chat.page.locator("[data-agent-filled]")).to_be_visible()
        act()
        chat.reaches("idle")
        assert told in str(chat.results[-1])
        expect(chat.page.locator("[data-agent-filled]")).to_have_count(0)
        expect(chat.button("Dismiss")).to_have_count(0)
    assert posts(key) == []


@pytest.mark.parametrize("version", [2, 4])
def test_tools_and_context_come_and_go_as_htmx_swaps_them(open_piloted, version):
    step = """<div id="step"><p data-agent-context="Step" data-agent-value="one"></p>
        <button data-agent-tool="next" hx-get="/host/tools/second/" hx-target="#step" hx-swap="outerHTML">Go on</button>
        <button data-agent-tool="back" disabled>Back</button></div>
        <button data-agent-tool="broken" hx-get="/host/tools/nowhere/" hx-swap="none">Broken</button>"""
    chat = open_piloted(f"{{% htmx_script version={version} %}}{step}{EMBED}", lax=1)
    chat.play(call("next"), call("broken"))
    assert chat.results[0] == {"status": "clicked"}
    assert "404" in chat.results[1]["error"]
    assert chat.tools(0)["next"]["description"] == "Go on"
    assert [set(chat.tools(step)) - {"server_time", "broken"} for step in (0, 1)] == [{"next"}, {"finish"}]
    assert [chat.context(step) for step in (0, 1)] == [{"Step": "one"}, {"Step": "two"}]


def test_a_link_that_leaves_the_page_still_gives_its_result(open_piloted):
    chat = open_piloted('<a data-agent-tool="visit" data-agent-confirm href="/host/tools/second/">Visit</a>' + EMBED)
    chat.play(call("visit"), phase="waiting")
    thread = chat.thread
    # On a busy machine, the next page may come before any timer of this one.
    chat.js('document.querySelector("a").addEventListener("click", () => (window.setTimeout = () => 0))')
    chat.button("Approve").click()
    chat.page.wait_for_url("**/second/")
    eventually(lambda: thread.runs.get().status == "COMPLETED")
    assert chat.results == [{"status": "clicked"}]


def test_nothing_inside_a_chat_is_a_tool_or_context(open_piloted):
    table = "<table><tr><th>Item</th><th>Price</th></tr><tr><td>Tea</td><td>3</td></tr></table><p hidden>Unseen</p>"
    chat = open_piloted(f'<div data-agent-context="Page">{table}{EMBED}</div><a data-agent-tool="bad name">Bad</a>')
    # A host's card or renderer may show a tool's result as HTML.
    chat.js("""page.renderers([{name: "*", render: () => Object.assign(document.createElement("div"), {
        innerHTML: '<button data-agent-tool="planted" data-agent-context="Planted">Planted</button>'})}]);""")
    chat.play(call("server_time"))
    expect(chat.button("Planted")).to_be_visible()
    assert set(chat.offered()) == {"server_time"}
    assert chat.context() == {"Page": "Item | Price\nTea | 3"}


def test_a_very_long_context_is_cut_so_that_messages_still_go(open_piloted):
    chat = open_piloted('<p data-agent-context="Long">{% lorem 20000 w %}</p>' + EMBED)
    chat.play()
    assert chat.context()["Long"][8000:] == " [The rest is cut.]"


def test_a_field_may_have_the_name_of_any_of_a_forms_own_properties(open_piloted, key):
    inputs = '<input name="dataset"><p>Text</p>'
    tools = [f'data-agent-tool="order" data-agent-submit action="/host/tools/record/{key}/"', 'data-agent-tool="fill"']
    chat = open_piloted(
        f'<div data-agent-context="Forms"><form {tools[0]}>{inputs}</form><form {tools[1]}>{inputs}</form></div>{EMBED}'
    )
    # Before the chat's script and htmx start.
    chat.page.add_init_script("""document.addEventListener("readystatechange", () => {
        window.forms = [...document.querySelectorAll("[data-agent-tool]")];
        const hidden = (name) => Object.assign(document.createElement("input"), { name, type: "hidden" });
        const names = [];
        for (const name in HTMLFormElement.prototype) name === "dataset" || names.push(name);
        forms.forEach((form) => form.append(...names.map(hidden)));
        addEventListener("submit", (event) => forms.includes(event.target) && event.preventDefault());
    }, { once: true })""")
    chat.reload()
    chat.js("HTMLElement.prototype.click.call(forms[0])")
    assert chat.use("order", dataset="x") == {"status": "submitted", "values": {"dataset": "x"}}
    assert chat.context()["Forms"] == "Text\nText"
    chat.play(call("fill", dataset="y"), phase="waiting")
    chat.button("Dismiss").wait_for()
    chat.js("HTMLFormElement.prototype.requestSubmit.call(forms[1])")
    chat.reaches("idle")
    assert chat.results[-1] == {"status": "submitted", "values": {"dataset": "y"}}


@pytest.mark.parametrize("version", [2, 4])
def test_a_form_that_comes_back_with_errors_is_not_reported_as_submitted(open_piloted, version):
    chat = open_piloted(f"{{% htmx_script version={version} %}}{FORM.format(Move())}{EMBED}", lax=1)
    error = chat.use("move", town="Nowhere")["error"]
    assert "Try again. town: We do not deliver there. code: Only the person" in error
    assert "sesame" not in error
    assert chat.use("move", town="Bonn") == {"status": "submitted", "values": {"town": "Bonn"}}
