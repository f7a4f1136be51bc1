"""The chat on a host's pages."""

import re
import subprocess
import uuid
from urllib.parse import urlsplit

import pytest
from django.conf import settings
from playwright.sync_api import expect

from agentenkit.models import Thread
from tests.browser.chats import Chat, host
from tests.support.models import call, mock_settings, script
from tests.support.processes import program
from tests.support.users import PASSWORD, make_user
from tests.support.waiting import eventually
from tests.testapp.models import Effect

EMBED = '{% agent_chat "helper" %}'
RICH = "## Title\n\nA `name` and [link](https://example.com).\n\n- one\n\n| a |\n|---|\n| 1 |\n\n```py\nx = 1\n```"
LOOKS = """root => [...root.querySelectorAll(":not(.ak-timer)")].filter(e => e.checkVisibility()).map(element => {
    const style = getComputedStyle(element), box = element.getBoundingClientRect();
    const names = ["color", "backgroundColor", "fontSize", "fontWeight", "fontFamily", "listStyleType", "borderRadius"];
    return [element.tagName, Math.round(box.width), Math.round(box.height), ...names.map(name => style[name])].join();
})"""


def fill_with_everything(chat):
    steps = [call("cite", sources=[{"title": "Manual", "url": "https://example.com"}]), call("look_up", number=-1)]
    chat.ask(script(*steps, {"reasoning": "Hm.", "text": RICH}))
    chat.ask(script(call("pay_back", key=uuid.uuid4().hex, amount=5), "Paid."), "waiting")
    expect(chat.threads.get_by_role("img", name="Waiting")).to_have_count(1)


def test_a_chat_about_a_subject_reopens_the_latest_thread_on_it(open_chat):
    user, tag = make_user(), '{% agent_chat "helper" subject=subject %}'
    first, second = (Effect.objects.create(name="order") for _ in range(2))
    chat = open_chat(host(tag, subject=first.pk), user)
    chat.ask("About the first")
    thread = chat.thread
    assert thread.subject == f"testapp.effect:{first.pk}"
    other = open_chat(host(tag, subject=second.pk, thread=thread.pk), user)
    expect(other.messages).to_have_count(0)
    expect(other.threads).to_have_count(0)
    expect(open_chat(host(tag, subject=first.pk), user).messages).to_have_text(["About the first"])


def test_an_inline_and_a_floating_chat_share_a_page(live_site, browser):
    floating = '{% agent_chat "chat_writer" floating=True title="Ask us" url="ask" suggestions=suggestions %}'
    page = browser.open(live_site, host(EMBED + floating), make_user())
    inline, panel = (Chat(page, root) for root in page.locator("agent-chat").all())
    inline.ask("Inline")
    expect(panel.box).to_be_hidden()
    panel.root.locator("summary[aria-label='Ask us']").click()
    expect(panel.box).to_be_focused()
    panel.button("Where is my order?").click()
    expect(panel.answers).to_have_text(["You said: Where is my order?"])
    page.keyboard.press("Escape")
    expect(panel.box).to_be_hidden()
    assert f"thread={inline.thread.pk}&ask={panel.thread.pk}" in page.url
    page.reload()
    expect(inline.answers).to_have_text(["You said: Inline"])
    expect(panel.answers).to_have_text(["You said: Where is my order?"])


@pytest.mark.parametrize("version", [2, 4])
def test_the_hosts_own_htmx_and_the_chat_leave_each_other_alone(open_chat, version):
    inherited = 'hx-boost="true" hx-target="#out" hx-swap="innerHTML" hx-confirm="Sure?" hx-push-url="/elsewhere/"'
    if version == 4:
        inherited = inherited.replace("=", ":inherited=")
    button = '<button hx-get="/host/chat/ping/" hx-target="#out">Ping</button><p id="out"></p>'
    chat = open_chat(host(f"<div {inherited}>{EMBED}</div>{button}{{% htmx_script version={version} %}}", lax=1))
    chat.page.evaluate("window.samePage = true")
    chat.send("x" * 32_001)
    expect(chat.error).to_contain_text("the limit")
    chat.ask(script(call("pay_back", key=uuid.uuid4().hex, amount=5), "Paid."), "waiting")
    chat.button("Approve").click()
    expect(chat.answers).to_have_text("Paid.")
    chat.new()
    chat.ask("Hello")
    expect(chat.page.locator("#out")).to_be_empty()
    chat.page.get_by_role("button", name="Ping").click()
    expect(chat.page.locator("#out")).to_have_text("pong")
    assert urlsplit(chat.page.url).path == "/host/chat/"
    assert chat.page.evaluate("samePage && htmx.version").startswith(str(version))
    expect(chat.page.locator("script[src*=htmx]")).to_have_count(1)


@pytest.mark.parametrize("version", [2, 4])
def test_with_either_htmx_a_send_may_be_vetoed_has_two_minutes_and_is_multipart_only_with_files(open_chat, version):
    chat, held = open_chat(host(f"{EMBED}{{% htmx_script version={version} %}}", lax=1)), []
    chat.page.route("**/send/", lambda route, request: held.append(route))
    chat.page.evaluate("""for (const name of ["htmx:beforeRequest", "htmx:before:request"])
        addEventListener(name, event => event.preventDefault(), {once: true})""")
    chat.send("Hello")
    assert chat.box.input_value() == "Hello"

    chat.page.clock.install()
    chat.box.press("Enter")
    eventually(lambda: chat.page.evaluate("1") and held)
    chat.page.clock.run_for(100_000)
    assert held[0].request.headers["content-type"].startswith("application/x-www-form-urlencoded")
    assert chat.box.input_value() == ""
    with chat.page.expect_response("**/send/"):
        held[0].continue_()
    expect(chat.answers).to_have_text("You said: Hello")
    chat.reaches("idle")

    chat.root.get_by_label("Attach files").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"A"})
    chat.page.unroute("**/send/")
    chat.send("Read this")
    expect(chat.log.get_by_role("link", name="a.txt")).to_be_visible()


def test_it_neither_breaks_nor_is_broken_by_bootstrap_or_tailwind(open_chat, node_modules):
    own = '<div id="own"><p>Text <a href="/">link</a></p><button>Go</button><ul><li>x</li></ul><input></div>'
    chat = open_chat(host(own + EMBED, lax=1), reduced_motion="reduce")
    chat.page.add_style_tag(content="main { width: 1000px }")
    fill_with_everything(chat)
    plain = chat.root.evaluate(LOOKS)
    for path in ["bootstrap/dist/css/bootstrap.css", "tailwindcss/preflight.css"]:
        sheet = chat.page.add_style_tag(path=node_modules / path)
        sheet.evaluate("sheet => document.head.prepend(sheet)")
        assert chat.root.evaluate(LOOKS) == plain
        with_ours = chat.page.locator("#own").evaluate(LOOKS)
        toggle = "links => links.forEach(link => link.sheet.disabled = !link.sheet.disabled)"
        chat.page.locator("link[rel=stylesheet]").evaluate_all(toggle)
        assert chat.page.locator("#own").evaluate(LOOKS) == with_ours
        chat.page.locator("link[rel=stylesheet]").evaluate_all(toggle)
        sheet.evaluate("sheet => sheet.remove()")


def test_css_variables_theme_it_and_it_is_dark_only_where_its_page_is(open_chat):
    chat = open_chat(host("<style>:root { --ak-accent: rgb(1, 2, 3) }</style>" + EMBED, lax=1), color_scheme="dark")
    chat.box.fill("x")
    expect(chat.button("Send")).to_have_css("background-color", "rgb(1, 2, 3)")
    expect(chat.root.locator(".ak-frame")).to_have_css("background-color", "rgb(255, 255, 255)")
    chat.page.goto("/chat/")
    expect(chat.root.locator(".ak-frame")).to_have_css("background-color", "rgb(27, 28, 32)")


def test_a_visitor_chats_by_session_and_keeps_the_thread_on_logging_in(live_site, browser):
    path, user = host('{% agent_chat "chat_greeter" %}'), make_user(is_staff=True)
    chat = Chat(browser.open(live_site, path), connection="idle")
    expect(chat.root.get_by_label("Attach files")).to_have_count(0)
    chat.ask("Hello")
    expect(chat.threads).to_have_text(["Hello"])
    expect(Chat(browser.open(live_site, chat.page.url), connection="idle").messages).to_have_count(0)
    form = {
        "username": user.username,
        "password": PASSWORD,
        "csrfmiddlewaretoken": chat.root.get_attribute("data-csrf"),
    }
    assert chat.page.request.post("/admin/login/?next=/admin/", form=form, max_redirects=0).status == 302
    chat.page.goto(path)
    chat.connected()
    chat.ask("Again")
    expect(chat.answers).to_have_text(["You said: Hello", "You said: Again"])
    assert Thread.objects.get(user=user) == chat.thread


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_no_violation(open_chat, node_modules, scheme):
    chat = open_chat(color_scheme=scheme, reduced_motion="reduce")

    def check():
        chat.page.evaluate((node_modules / "axe-core/axe.min.js").read_text())
        found = chat.page.evaluate("axe.run()")["violations"]
        assert [(each["id"], [node["html"] for node in each["nodes"]]) for each in found] == []

    check()
    fill_with_everything(chat)
    chat.send("Queued, since the run waits")
    expect(chat.root.locator(".ak-queue")).to_be_visible()
    chat.page.route("**/send/", lambda route: route.fulfill(status=500))
    chat.send("Refused")
    expect(chat.error).not_to_be_empty()
    chat.page.set_viewport_size({"width": 1280, "height": 1800})
    chat.root.locator("details").evaluate_all("all => all.forEach(details => details.open = true)")
    check()
    chat.page.set_viewport_size({"width": 390, "height": 800})
    chat.page.goto(host(EMBED + '{% agent_chat "chat_writer" floating=True %}'))
    check()
    chat.page.locator(".ak-launcher").click()
    check()


def test_it_works_by_keyboard_alone_and_announces_a_finished_answer_once(chat):
    page = chat.page
    chat.root.get_by_role("status").evaluate("""region => {
        window.told = [];
        new MutationObserver(changes => changes.forEach(({addedNodes}) => addedNodes.forEach(
            node => told.push(node.textContent)))).observe(region, {childList: true, subtree: true});
    }""")

    def tab_to(target):
        for _ in range(40):
            if target.evaluate("element => element === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail(f"Tab does not reach {target}")

    tab_to(chat.box)
    page.keyboard.insert_text(script(call("pay_back", key="k", amount=5), {"text": "It is **paid** now.", "rate": 10}))
    page.keyboard.press("Enter")
    tab_to(chat.button("Approve"))
    page.keyboard.press("Enter")
    expect(chat.answers).to_have_text("It is paid now.")
    chat.reaches("idle")
    expect(chat.root.locator(":focus")).to_have_count(1)
    assert page.evaluate("told") == ["Waiting for your approval. Pay back", "It is paid now."]
    for target in [chat.button("Regenerate"), chat.log.get_by_role("link", name="Edit"), chat.threads]:
        tab_to(target)
    expect(page.locator("[aria-live], [role=log]")).to_have_count(0)


@pytest.mark.once
def test_an_unusual_host(make_site, browser, mock_model, tmp_path):
    """Hashed static files, a prefix, a right-to-left language, required logins, naive times, and two models."""
    catalogue = tmp_path / "locale/ar/LC_MESSAGES"
    catalogue.mkdir(parents=True)
    source = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8"\n\nmsgid "Copy"\nmsgstr "نسخ"\n'
    command = [program("msgfmt", package="gettext"), "-o", catalogue / "django.mo", "-"]
    subprocess.run(command, input=source.encode(), check=True)
    model = mock_settings(mock_model.url)["MODELS"]["default"]
    storages = {"staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.ManifestStaticFilesStorage"}}
    site = make_site(
        mode="embedded",
        agentenkit={"MODELS": {"default": model, "second": model | {"MODEL": "openai-chat:second"}}},
        settings={
            "ROOT_URLCONF": "tests.browser.unusual_urls",
            "LOCALE_PATHS": [str(tmp_path / "locale")],
            "MIDDLEWARE": [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"],
            "STATIC_ROOT": str(tmp_path / "static"),
            "STORAGES": settings.STORAGES | storages,
            "USE_TZ": False,
            "CSRF_USE_SESSIONS": True,
        },
    )
    site.manage("collectstatic", "--noinput")
    site.web.restart()

    def serve_hashed(route):
        path = urlsplit(route.request.url).path
        assert re.search(r"\.[0-9a-f]{12}\.", path)
        route.fulfill(path=tmp_path / path.lstrip("/"))

    page = browser.context(site, make_user()).new_page()
    page.route("**/static/**", serve_hashed)
    page.goto("/ar/help/desk/?agent=helper")
    chat = Chat(page)
    chat.box = page.locator("[name=prompt]")
    page.locator("select").select_option("second")
    chat.ask(prompt := script("Hello"))
    expect(chat.button("نسخ")).to_be_visible()
    assert page.locator(".ak-side").bounding_box()["x"] > chat.messages.bounding_box()["x"]
    page.locator("select").select_option("default")
    page.locator(".ak-regenerate button").click()
    eventually(lambda: len(mock_model.requests(prompt)) == 2)
    assert [request["body"]["model"] for request in mock_model.requests(prompt)] == ["second", "mock"]
