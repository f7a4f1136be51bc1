from agentenkit.models import Memory, ToolCall
from tests.support.models import call, script
from tests.support.users import make_user


def test_a_worker_runs_a_childs_tool_once_its_card_is_approved(live_site, browser):
    user = make_user()
    prompt = script(call("remember", text="Pays by card"), call("shop__pay", amount=5), "All settled")
    sent = live_site.http(user).post("/api/agent/run", json={"agent": "connected", "prompt": prompt}).json()
    page = browser.open(live_site, f"/chat/?thread={sent['threadId']}", user)
    page.get_by_role("button", name="Approve", exact=True).click(timeout=90_000)
    page.get_by_text("All settled", exact=True).first.wait_for()
    paid = ToolCall.objects.get(thread=sent["threadId"], source="mcp")
    assert (paid.result, paid.decided_by) == ("Paid 5.", user)
    assert Memory.objects.get(user=user).text == "Pays by card"
