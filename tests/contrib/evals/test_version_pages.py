import pytest

from agentenkit.contrib.evals.models import Release, Version
from agentenkit.contrib.evals.versions import diff, publishing
from agentenkit.models import Run
from tests.contrib.evals.versions import make_publisher, page, publish, told
from tests.support.console import TENANTS, make_operator, url
from tests.support.engine import agent_with
from tests.support.users import client_for

pytestmark = pytest.mark.django_db


@pytest.fixture
def operator():
    return make_publisher()


@pytest.fixture
def client(operator):
    return client_for(operator)


@pytest.fixture
def agent():
    return agent_with(instructions="Be brief.\nBe kind.")


def opened(client, address):
    """The values of the draft's form."""
    return client.get(address).context["form"].initial


def test_a_draft_is_shown_as_text_published_and_rolled_back(client, agent):
    address = page("draft", agent=agent.name)
    text = "Be <b>long</b>.\r\nBe kind."
    shown = client.post(address, opened(client, address) | {"instructions": text}, follow=True)
    assert "<del> brief</del><ins> &lt;b&gt;long&lt;/b&gt;</ins>" in shown.text
    shown = client.post(page("publish", Version.objects.get().pk), {"seen": 0}, follow=True)
    assert "Roll back to Code" in shown.text
    assert told(agent) == "Be <b>long</b>.\nBe kind."
    assert f"{agent.name}: v1" in client.get(url("run_change", agent_run(agent))).text
    client.post(page("roll_back", agent=agent.name), {"seen": 1})
    assert told(agent) == "Be brief.\nBe kind."
    assert "Rolled back a version" in client.get(url("auditrecord_changelist")).text


def agent_run(agent):
    return Run.objects.filter(agent=agent.name).latest("created_at").pk


def test_a_stale_or_repeated_click_changes_nothing(client, operator, agent):
    publish(operator, agent, "First")
    draft = publishing.save_draft(operator, agent.name, "", "Mine", based_on="v1")
    publish(operator, agent, "Theirs")
    assert "v3 was published after this draft was begun" in client.get(page("show", draft.pk)).text
    assert "has changed since you opened" in client.post(page("publish", draft.pk), {"seen": 1}, follow=True).text
    for _click in range(2):
        client.post(page("roll_back", agent=agent.name), {"seen": 2})
    assert told(agent) == "First"


@pytest.mark.parametrize("share", ["", "0", "101", "many"])
def test_a_wrong_share_publishes_nothing(client, operator, agent, share):
    draft = publishing.save_draft(operator, agent.name, "", "New")
    assert "from 1 to 100" in client.post(page("publish", draft.pk), {"seen": 0, "share": share}, follow=True).text
    assert not Release.objects.exists()


def test_a_change_in_the_code_is_shown_until_a_version_is_written_after_it(client, operator, agent):
    version, address = publish(operator, agent, "New"), page("draft", agent=agent.name)
    form = opened(client, address)
    agent.instructions += " Never swear."
    assert "The code has changed" in client.get(page("changelist")).text
    for each in (page("agent", agent=agent.name), page("show", version.pk), address):
        assert "<ins> Never swear.</ins>" in client.get(each).text
    again = client.post(address, form | {"instructions": "Typed before the deploy"})
    assert "changed while you were editing" in again.text
    client.post(address, again.context["form"].data)
    publishing.publish(operator, Version.objects.get(instructions="Typed before the deploy"), seen=1)
    assert "The code has changed" not in client.get(page("changelist")).text


def test_a_tenants_operator_sees_nothing_of_anothers(operator, agent, configure):
    private = agent_with(instructions="Only for the south")
    told(agent, scope="north"), told(agent, scope="south"), told(private, scope="south")
    theirs = publish(operator, agent, "Southern secret", scope="south")
    unpublished = publishing.save_draft(operator, agent.name, "", "Site secret", note="secret")
    told(agent, scope="south")
    configure(POLICY=TENANTS)
    client = client_for(make_publisher(last_name="north"))
    for address in (page("changelist"), page("agent", agent=agent.name, scope="north")):
        shown = client.get(address).text
        assert [word in shown for word in (agent.name, private.name, "south", "secret")] == [True, False, False, False]
    assert "secret" not in client.get(page("draft", agent=agent.name, scope="north", **{"from": theirs.pk})).text
    places = [{"agent": agent.name, "scope": "south"}, {"agent": agent.name}, {"agent": private.name, "scope": "north"}]
    for address in [
        page("changelist", scope="south"),
        *(page(name, **place) for name in ("agent", "draft", "roll_back") for place in places),
        *(page(name, version.pk) for name in ("show", "publish") for version in (theirs, unpublished)),
    ]:
        assert (client.get(address).status_code, client.post(address, {"seen": 1}).status_code) == (404, 404)


def test_viewing_and_publishing_each_need_their_permission(operator, agent):
    version = publish(operator, agent, "New", share=5)
    assert client_for(make_operator()).get(page("show", version.pk)).status_code == 403
    viewer = client_for(make_operator("agentenkit_evals.view_version"))
    assert "Publish to all" not in viewer.get(page("show", version.pk)).text
    for address in (page("draft", agent=agent.name), page("publish", version.pk), page("roll_back", agent=agent.name)):
        assert viewer.post(address, {"seen": 1}).status_code == 403


def test_bad_addresses_are_not_found(client, agent):
    for address in (page("agent", agent="\0"), page("agent", agent=agent.name, scope="\0"), page("show", 10**30)):
        assert client.get(address).status_code == 404


def test_a_long_text_is_still_compared():
    assert diff.marked("a\n" * 50_000, "a\n" * 50_000 + "b").endswith("<ins>b</ins>")
    long = " word" * 5000
    assert "<del> old</del><ins> new</ins>" in diff.marked(f"{long} old{long}", f"{long} new{long}")
    assert diff.marked(f"a{long} a", f"b{long} b") == f"<del>a{long} a</del><ins>b{long} b</ins>"
