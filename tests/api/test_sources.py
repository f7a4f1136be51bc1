"""An answer's sources in the JSON API, AG-UI and the admin."""

from agentenkit.parts import Source, dump
from tests.agents.citing import SOURCES
from tests.agui.test_server import connect  # noqa: F401
from tests.support.console import make_operator, url
from tests.support.models import call, script
from tests.support.users import make_user


def test_the_api_and_the_admin_have_the_sources(live, live_site):
    thread = live.start("Weather?", agent="citing")
    assert live.reach(thread)["entries"][-1]["parts"][1:] == dump(SOURCES)
    page = live_site.http(make_operator()).get(url("thread_change", thread)).text
    assert all(each in page for each in ("[1] Forecast for &lt;b&gt;", "Rain all day.", 'href="/terms/"'))


def test_an_ag_ui_client_has_the_sources_live_and_from_a_snapshot(connect):  # noqa: F811
    user, expected = make_user(), {"agentenkit": {"sources": dump(SOURCES)}}
    client = connect("citing", user).run("Weather?")
    assert client.of("TEXT_MESSAGE_END")[0]["metadata"] == client.messages[-1]["metadata"] == expected
    assert connect("citing", user).run("Again").of("MESSAGES_SNAPSHOT")[-1]["messages"][1]["metadata"] == expected


def test_a_tools_passage_is_the_same_in_the_api_ag_ui_and_the_admin(live, live_site, connect):  # noqa: F811
    steps = call("find_passages", topics=["tea", "mugs"]), {"text": "Mugs break [2], not [7].", "rate": 50}
    cited = dump([Source(2, "On mugs", "/help/mugs/", "All about mugs.", [14])])
    thread = live.start(script(*steps), agent="citing_librarian")
    entries = live.reach(thread)["entries"]
    assert entries[-1]["parts"][1:] == cited
    assert "All about tea." not in str(entries)
    assert "[2] On mugs" in live_site.http(make_operator()).get(url("thread_change", thread)).text
    client = connect("citing_librarian", make_user()).run(script(*steps))
    assert client.of("TEXT_MESSAGE_END")[-1]["metadata"] == {"agentenkit": {"sources": cited}}
