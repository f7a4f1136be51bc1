"""Records and Knowledge are served like any tool."""

from agentenkit import testing
from tests.agents.records import Foreman
from tests.contrib.knowledge.conftest import only_its_own_knowledge  # noqa: F401
from tests.contrib.knowledge.support import make_knowledge
from tests.contrib.library.models import Article
from tests.contrib.records.support import JOB
from tests.contrib.workshop.models import Job
from tests.mcp.serving.clients import Local, run_of, text_of
from tests.support.engine import agent_with
from tests.support.users import client_for, make_user


def test_records_are_read_and_changed_as_the_caller(local):
    user, agent = make_user("workshop.change_job"), agent_with(*Foreman.tools, serve_mcp=True).name
    client = Local(user, agent)
    assert "change_records" not in Local(local.user, agent).tools()
    mine, other = (Job.objects.create(title="Fix", owner=owner) for owner in (user.username, "other"))
    hints = {name: tool.get("annotations", {}).get("readOnlyHint") for name, tool in client.tools().items()}
    assert (hints["find_records"], hints["summarize_records"], hints["change_records"]) == (True, True, False)
    found = client.call("find_records", model=JOB)["structuredContent"]
    assert "card" not in found
    assert (found["total"], [row["id"] for row in found["rows"]]) == (1, [mine.pk])
    assert client.call("change_records", model=JOB, ids=[other.pk], values={"title": "New"})["isError"]
    assert client.call("change_records", model=JOB, ids=[mine.pk], values={"secret": "New"})["isError"]

    waiting = client.call("change_records", model=JOB, ids=[mine.pk], values={"title": "Mend the gate"})
    assert "Mend the gate" in client_for(user).get(waiting["structuredContent"]["url"]).text
    assert Job.objects.filter(title="Fix").count() == 2
    testing.approve(run_of(waiting), user)
    assert not client.finish(waiting).get("isError")
    assert Job.objects.get(title="Mend the gate") == mine


def test_knowledge_gives_the_passages_that_the_caller_may_read(local):
    mine = Article.objects.create(title="Returns", text="Refunds take five days.", owner=local.user.username)
    Article.objects.create(title="Hidden", text="Refunds for staff.", owner="other")
    (handbook := make_knowledge()).update_index()
    client = Local(local.user, agent_with(handbook, serve_mcp=True).name)
    assert client.tools()["search_handbook"]["annotations"]["readOnlyHint"]
    result = client.call("search_handbook", query="refund")
    (source,) = result["structuredContent"]["sources"]
    assert (source["title"], source["url"]) == ("Returns", f"http://testserver{mine.get_absolute_url()}")
    assert (text_of(result), "five days" in result["content"][1]["text"]) == ("Passages found: 1.", True)
