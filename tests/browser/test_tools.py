"""Tools that a page registers from JavaScript."""

import pytest
from playwright.sync_api import expect

from agentenkit.models import ToolCall
from tests.browser.chats import Wire, host
from tests.browser.piloted import EMBED, Piloted, run_js, until
from tests.support.browsers import FLAGS
from tests.support.models import call, script
from tests.support.processes import program
from tests.support.users import cookies_for, make_user
from tests.support.waiting import eventually

SCRIPT = "<script src=\"{% static 'testapp/tools.js' %}\"></script>"
COUNT = 'window.tools = page.tools([{name: "count", handler: () => ({runs: log.push("ran")})}]);'
HANG = """page.tools([{name: "hang", timeout: %s, handler: (_, {signal}) => new Promise(() => {
    log.push("ran"); signal.onabort = () => log.push(signal.reason.name) })}]);"""
PICK = """page.tools([{name: "pick", render({arguments: {among}, result, respond}) {
    if (!respond) return result ? `Picked ${result}` : null;
    return among.map((text) => Object.assign(document.createElement("button"), {
        textContent: text, onclick: () => respond(text)}));
}}]);"""
# For a Chromium that is too old to have WebMCP behind a flag.
STAND_IN = """const tools = new Set();
document.modelContext ??= {
    async registerTool(tool, {signal}) { tools.add(tool); signal.onabort = () => tools.delete(tool) },
    getTools: async () => [...tools],
    executeTool: async (tool, input) => JSON.stringify(await tool.execute(input, new AbortController())),
};"""


@pytest.fixture
def chat(open_piloted):
    return open_piloted()


def second_tab(chat, source):
    other = Piloted(chat.second_tab().page, chat.model)
    other.js(source)
    return other


def test_a_handler_gets_the_arguments_and_the_model_its_result(chat):
    chat.js("""page.tools([{
        name: "add", description: "Add up.", parameters: {type: "object", properties: {a: {type: "number"}}},
        handler: async ({a}, {signal}) => (signal.onabort = () => log.push("aborted"), {sum: a + 1})}]);
        page.context([{description: "Cart", value: {items: 2}}]);""")
    assert chat.use("add", a=2) == {"sum": 3}
    assert chat.tools()["add"]["description"] == "Add up."
    assert chat.tools()["add"]["parameters"]["properties"] == {"a": {"type": "number"}}
    assert chat.context() == {"Cart": {"items": 2}}
    assert chat.js("return log") == []
    expect(chat.cards).to_have_attribute("data-status", "done")


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_hosts_script_may_run_before_or_after_ours(open_piloted, when):
    chat = open_piloted(SCRIPT + EMBED if when == "before" else EMBED)
    if when == "after":
        chat.page.add_script_tag(url="/static/testapp/tools.js")
    assert chat.use("heading") == "Host"


def test_the_handle_replaces_or_removes_its_list(chat):
    chat.js("""page.tools(); page.tools([]).replace(null); const handler = () => 1;
        window.tools = page.tools([{name: "one", handler}, {name: "off", handler, available: false}]);""")
    assert set(chat.offered()) == {"server_time", "one"}
    chat.js('tools.replace([{name: "two", handler() {}}])')
    assert set(chat.offered()) == {"server_time", "two"}
    chat.js("tools.remove()")
    eventually(lambda: chat.thread.page["tools"] == [])
    assert set(chat.offered()) == {"server_time"}


def test_an_equal_list_sends_nothing_but_replaces_the_handlers(chat):
    offers = []
    chat.page.on("request", lambda request: "/browser/offer/" in request.url and offers.append(request))
    chat.js('window.tools = page.tools([{name: "which", handler: () => "old"}])')
    assert chat.use("which") == "old"
    chat.js('tools.replace([{name: "which", handler: () => "new"}])')
    assert chat.use("which") == "new"
    assert offers == []


def test_a_changed_description_reaches_the_next_step(chat):
    chat.js("""const list = (description) => [{name: "turn", description, handler: () => tools.replace(list("After"))}];
        const tools = page.tools(list("Before"));""")
    chat.use("turn")
    assert [chat.tools(step)["turn"]["description"] for step in (0, 1)] == ["Before", "After"]


def test_of_two_with_one_name_the_last_wins_with_a_warning(chat):
    with chat.page.expect_console_message(lambda message: '"same" is registered twice' in message.text) as warned:
        chat.js('for (const word of ["first", "last"]) page.tools([{name: "same", handler: () => word}]);')
    assert warned.value.type == "warning"
    assert chat.use("same") == "last"


def test_a_mistaken_tool_is_refused_where_it_is_registered(chat):
    mistakes = {"no tool name": 'name: "a b", handler() {}', "needs a handler": 'name: "a"'}
    for message, fields in mistakes.items():
        assert message in chat.js(f"try {{ page.tools([{{{fields}}}]) }} catch (error) {{ return error.message }}")


def test_a_tool_may_be_for_one_agent_of_a_network(open_piloted):
    chat = open_piloted('{% agent_chat "cockpit" %}')
    chat.js("""page.tools([{name: "who", agent: "copilot", handler: () => "own"}, {name: "who", handler: () => "any"},
        {name: "other", agent: "pilot", handler() {}}]);""")
    assert chat.use("who") == "own"
    assert set(chat.tools()) == {"who"}


def test_several_chats_share_the_pages_tools_unless_one_is_named(open_piloted):
    body = "".join(f'<div id="{side}">{{% agent_chat "pilot" url=False %}}</div>' for side in ("left", "right"))
    left = open_piloted(body, root="#left agent-chat")
    right = Piloted(left.page, left.model, left.page.locator("#right agent-chat"))
    left.js(COUNT + 'page.tools([{name: "mine", chat: "#left", handler() {}}]);')
    assert [left.use("count"), right.use("count")] == [{"runs": 1}, {"runs": 2}]
    assert set(left.tools()) - set(right.tools()) == {"mine"}


def test_an_agent_that_has_not_opted_in_is_sent_nothing(open_piloted):
    chat = open_piloted('{% agent_chat "scribe" %}')
    chat.js(COUNT + 'page.context([{description: "Cart", value: "a teapot"}]);')
    with chat.page.expect_request("**/send/") as sent:
        assert "no tool of that name" in chat.use("count")["error"]
    assert "teapot" not in (sent.value.post_data or "")
    assert (chat.thread.page, chat.context(), chat.js("return log")) == ({}, {}, [])


def test_a_page_cannot_shadow_a_server_tool(chat):
    chat.js('page.tools([{name: "server_time", description: "Mine", handler: () => log.push("ran")}])')
    assert chat.use("server_time") == "noon"
    assert chat.tools()["server_time"]["description"] == "Tell the time on the server."
    assert chat.js("return log") == []


def test_whatever_goes_wrong_in_a_handler_is_a_result_for_the_model(chat):
    chat.js("""page.tools([
        {name: "throws", handler() { throw new Error("No such row") }},
        {name: "loops", handler() { const loop = {}; return (loop.loop = loop) }},
        {name: "large", handler: () => "x".repeat(100_000)},
        {name: "huge", handler: () => "x".repeat(3_000_000)}]);""")
    chat.play({"calls": [{"name": name, "args": {}} for name in ("throws", "loops", "large", "huge")]})
    expected = ["No such row", "not JSON", "larger than the limit", "too large"]
    assert [words in result["error"] for words, result in zip(expected, chat.results, strict=True)] == [True] * 4


def test_a_timeout_aborts_the_handler_and_tells_the_model(chat):
    chat.js(HANG % 4)
    assert "Timed out" in chat.use("hang")["error"]
    assert chat.js("return log") in (["ran", "TimeoutError"], ["ran", "AbortError"])


def test_stop_aborts_the_handler(chat):
    chat.js(HANG % 60)
    chat.play(call("hang"), phase="waiting")
    until(chat.page, "log.length")
    chat.button("Stop").click()
    until(chat.page, 'log.join() === "ran,AbortError"')


def test_the_pages_tools_get_eight_rounds_in_a_turn(chat):
    chat.js(COUNT)
    chat.play(call("count") | {"repeat": 9})
    assert chat.results[7] == {"runs": 8}
    assert "8 rounds" in chat.results[8]["error"]
    assert chat.use("count") == {"runs": 9}


@pytest.mark.parametrize("leave", ["close", "reload", "another thread"])
def test_leaving_while_a_handler_runs_is_an_error_for_the_model_and_no_second_run(chat, leave):
    chat.js(HANG % 600)
    chat.play(call("hang"), phase="waiting")
    until(chat.page, "log.length")
    thread, other = chat.thread, second_tab(chat, HANG % 600)
    {"close": chat.page.close, "reload": chat.reload, "another thread": chat.new}[leave]()
    other.reaches("idle")
    assert "The page was closed" in chat.results[0]["error"]
    assert other.js("return log") == []
    # The tab that is left takes over.
    eventually(lambda: thread.refresh_from_db() or thread.page.get("tools"))


def test_a_tab_takes_over_even_if_its_first_offer_was_still_on_its_way(chat):
    chat.js(HANG % 600)
    chat.play(call("hang"), phase="waiting")
    until(chat.page, "log.length")
    thread, other, held = chat.thread, Piloted(chat.second_tab().page, chat.model), []
    other.page.route("**/offer/", lambda route: held.append((route, route.fetch())), times=1)
    other.js(HANG % 600)
    eventually(lambda: other.page.evaluate("1") and held)
    chat.page.close()
    other.reaches("idle")
    route, response = held[0]
    route.fulfill(response=response)
    eventually(lambda: other.page.evaluate("1") and (thread.refresh_from_db() or thread.page.get("tools")))


def test_a_call_that_no_tab_had_begun_runs_once_after_a_reload(open_piloted):
    chat = open_piloted(SCRIPT + EMBED)
    wire = Wire(chat.page)
    chat.connected()
    chat.play()
    wire.hold()
    chat.prompt = script(call("heading"), "Finished")
    chat.send(chat.prompt)
    eventually(
        lambda: chat.page.evaluate("1") and chat.thread.calls.filter(status="waiting", reason="browser").exists()
    )
    chat.page.goto("about:blank")
    wire.held = None
    chat.page.go_back()
    chat.reload()
    expect(chat.answers).to_have_count(2)
    assert chat.results == ["Host"]


def test_of_two_tabs_with_a_tool_the_one_that_asked_runs_it(chat):
    chat.js(COUNT)
    chat.play()
    other = second_tab(chat, COUNT)
    assert other.use("count") == {"runs": 1}
    assert (chat.js("return log"), other.js("return log")) == ([], ["ran"])


def test_another_tab_steps_in_and_the_late_one_does_not_run_it_again(chat):
    wire = Wire(chat.page)
    chat.connected()
    chat.js(COUNT)
    chat.play()
    other = second_tab(chat, COUNT + 'page.context([{description: "Tab", value: "second"}]);')
    wire.hold()
    chat.prompt = script(call("count"), "Finished")
    chat.send(chat.prompt)
    expect(other.answers).to_have_count(2)
    wire.release()
    expect(chat.answers).to_have_count(2)
    assert (chat.js("return log"), other.js("return log")) == ([], ["ran"])
    assert chat.context() == {"Tab": "second"}


def test_a_lost_answer_to_a_claim_or_a_result_loses_and_repeats_nothing(chat):
    chat.js(COUNT)
    chat.page.route("**/browser/claim/", lambda route: (route.fetch(), route.abort()), times=1)
    chat.page.route("**/browser/deliver/", lambda route: route.abort(), times=1)
    assert chat.use("count") == {"runs": 1}


def test_a_tool_that_has_gone_is_an_error_at_once(chat):
    chat.js('window.tools = page.tools([{name: "go", timeout: 600, handler() {}}]);')
    chat.page.route("**/browser/offer/", lambda route: route.abort())
    chat.js('addEventListener("agentenkit:request", () => tools.remove())')
    assert "no longer offers" in chat.use("go")["error"]


def test_a_tool_may_ask_for_confirmation_first(chat):
    chat.js('page.tools([{name: "wipe", confirm: true, handler: () => ({runs: log.push("ran")})}]);')
    chat.play(call("wipe"), phase="waiting")
    assert chat.js("return log") == []
    chat.button("Approve").click()
    chat.reaches("idle")
    assert chat.results == [{"runs": 1}]


def test_a_tool_may_wait_for_the_person_in_its_renderer_even_over_a_reload(chat):
    chat.js(PICK)
    chat.play(call("pick", among=["Red", "Blue"]), phase="waiting")
    expect(chat.button("Blue")).to_be_visible()
    chat.reload()
    chat.js(PICK)
    chat.button("Blue").click()
    chat.reaches("idle")
    assert chat.results == ["Blue"]
    expect(chat.cards.locator(".ak-rendered")).to_have_text("Picked Blue")


def test_renderers_outlive_their_tools_and_may_stand_alone(chat):
    chat.js("""window.tools = page.tools([
        {name: "own", handler: () => "<b>1</b>", render: ({result}) => `Own ${result}`},
        {name: "bare", handler() {}}]);""")
    chat.play(call("own"), call("bare"), call("server_time"))
    rendered = chat.cards.locator(".ak-rendered")
    chat.js("""tools.remove(); window.renderers = page.renderers([
        {name: "server_time", render: ({result}) => `It is ${result}`},
        {name: "*", render: ({name, status}) => `${name} is ${status}`}]);""")
    expect(rendered).to_have_text(["Own <b>1</b>", "bare is done", "It is noon"])
    chat.js('renderers.replace([{name: "*", render() { throw new Error("Broken") }}])')
    expect(rendered).to_have_text(["Own <b>1</b>", "", ""])


def test_tools_work_where_there_is_no_socket(live_site, browser, mock_model):
    page = browser.context(live_site, make_user()).new_page()
    page.route_web_socket("**/agentenkit/live/**", lambda socket: socket.close())
    page.goto(host(SCRIPT + EMBED))
    chat = Piloted(page, mock_model, connection="polling")
    assert chat.use("heading") == "Host"
    assert ToolCall.objects.get(thread=chat.thread).source == "browser"


def test_webmcp_gets_the_tools_that_ask_for_it(live_site, browser):
    executable = program("chromium", "chromium-browser", "google-chrome", package="chromium")
    flags = [*FLAGS, "--enable-features=WebMCP", "--enable-blink-features=WebMCP"]
    with browser.chromium.browser_type.launch(executable_path=executable, args=flags) as chromium:
        context = chromium.new_context(base_url=live_site.url)
        context.add_cookies(
            [{"name": k, "value": v, "url": live_site.url} for k, v in cookies_for(make_user()).items()]
        )
        context.add_init_script(STAND_IN)
        page = context.new_page()
        page.goto(host('<button data-agent-tool="press" data-agent-webmcp>Press</button>' + EMBED))
        names = "document.modelContext.getTools().then((tools) => tools.map(({name}) => name).sort().join() === '%s')"
        double = """const tool = (await document.modelContext.getTools()).find(({name}) => name === "double");
            return document.modelContext.executeTool(tool, {n: 2});"""
        run_js(page, """window.list = (factor) => [{name: "ours", handler() {}},
            {name: "double", description: "Double.", webmcp: true, handler: ({n}) => ({n: n * factor})}];
            window.tools = page.tools(list(2));""")  # fmt: skip
        until(page, names % "double,press")
        assert run_js(page, double) == '{"n":4}'
        run_js(page, "tools.replace(list(3))")
        eventually(lambda: run_js(page, double) == '{"n":6}')
        run_js(page, "tools.remove()")
        until(page, names % "press")
