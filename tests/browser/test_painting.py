"""What the script does with fragments, which these tests write themselves."""

import json
import re

import pytest
from playwright.sync_api import expect

from agentenkit.ui import fragments, markdown
from agentenkit.ui.incremental_markdown import IncrementalMarkdown
from tests.browser.chats import host

LOG = "[data-ak=log]"


def paint(chat, *html):
    chat.root.evaluate("(chat, html) => chat.paint(html)", "".join(html))


def put(key, body, more=""):
    prose = f'<div class="ak-prose" data-ak-text>{body}</div>'
    return fragments.swap("upsert", LOG, f'<div id="ak-{key}" class="ak-entry ak-answer" {more}>{prose}</div>')


def fields(value):
    """One of each kind, all with this value."""

    def each(html, mark):
        return "".join(html.format(option, mark * (option == value)) for option in "abc")

    options = each('<option value="{0}" {1}>{0}</option>', "selected")
    html = f"""<form><input name="line" value="{value}"><textarea name="text">{value}</textarea>
        <select name="one">{options}</select><select name="many" multiple>{options}</select>
        {each('<input type="radio" name="radio" value="{}" {}>', "checked")}
        {each('<input type="checkbox" name="ticks" value="{}" {}>', "checked")}</form>"""
    return fragments.region("state", html)


def test_every_kind_of_field_follows_the_server_until_it_is_edited(chat):
    form = chat.root.locator("[data-ak=state] form")

    def values():
        return form.evaluate("form => [...new FormData(form).values()].join('')")

    paint(chat, fields(""))
    # Typed in and put back is not edited.
    for text in ("x", ""):
        form.locator("[name=line]").fill(text)
        form.locator("[name=text]").fill(text)
    for value in "bcab":
        paint(chat, fields(value))
        assert values() == value * 6

    form.locator("[name=line]").fill("1")
    form.locator("[name=text]").fill("2")
    form.locator("[name=one]").select_option("a")
    form.locator("[name=many]").select_option([])
    form.locator("[name=radio][value=a]").check()
    form.locator("[name=ticks][value=b]").uncheck()
    paint(chat, fields("c"))
    assert values() == "12aa"


def test_long_code_streams_in_parts_that_read_and_select_as_one(chat):
    code = "".join(f"line_{n} = {n}\n" for n in range(400))
    text, growth = f"```python\n{code}```\n\nThat is all of it.", IncrementalMarkdown()
    swaps = [put("long", growth.grow(text[:30])[0].html, "data-streaming")]
    for end in range(100, len(text) + 100, 100):
        swaps += [fragments.swap("stream", "#ak-long", html, mark=mark) for mark, html in growth.grow(text[:end])]
    paint(chat, *swaps)
    block, selected = chat.log.locator("pre"), "getSelection().toString().trimEnd()"
    assert block.locator(".ak-seam").count() > 1
    height = block.bounding_box()["height"]
    block.select_text()
    assert chat.page.evaluate(selected) == block.text_content().rstrip() == code.rstrip()

    paint(chat, put("long", markdown.render(text)))
    expect(block.locator(".ak-seam")).to_have_count(0)
    assert block.bounding_box()["height"] == height
    assert chat.page.evaluate(selected) == code.rstrip()


def restyled(chat, *html):
    """How many elements the browser styles again to show these fragments."""
    frame = "new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))"
    for _ in range(3):
        chat.page.evaluate(frame)
    chromium = chat.page.context.browser
    chromium.start_tracing(page=chat.page, categories=["devtools.timeline"])
    for each in html:
        paint(chat, each)
        chat.page.evaluate(frame)
    events = json.loads(chromium.stop_tracing())["traceEvents"]
    return sum(event["args"].get("elementCount", 0) for event in events if event["name"] == "UpdateLayoutTree")


@pytest.mark.once
def test_a_new_answer_restyles_no_more_in_a_long_thread(open_chat):
    chat = open_chat(reduced_motion="reduce")
    # Inside a container, Chromium does part of its styling in the layout, where it is not counted.
    chat.root.locator(".ak-frame").evaluate("frame => frame.style.container = 'none'")
    chat.ask("Hello")
    turn = re.sub(r' id="[^"]*"', "", chat.log.inner_html())
    counts = []
    for key, turns in enumerate((30, 300)):
        paint(chat, fragments.swap("upsert", LOG, turn * turns))
        counts.append(
            restyled(
                chat,
                fragments.region("status", '<div class="ak-status" data-phase="thinking" data-active></div>'),
                put(key, "<!--block-->", "data-streaming"),
                fragments.swap("stream", f"#ak-{key}", "<p>One</p><!--block--><p>Two</p>", mark="block"),
                put(key, "<p>One</p><p>Two</p>"),
                fragments.region("status", '<div class="ak-status" data-phase="idle"></div>'),
            )
        )
    assert 0 < counts[1] < 1.5 * counts[0]


def test_its_styles_and_the_hosts_attributes_do_not_meet(open_chat):
    body = '<div data-replaced data-drawer data-dragging>{% agent_chat "helper" %}</div>'
    chat = open_chat(host(body), viewport={"width": 400, "height": 800})
    assert chat.box.is_visible()
    assert not chat.root.locator(".ak-side").is_visible()
    expect(chat.root.locator(".ak-composer")).to_have_css("outline-style", "none")
