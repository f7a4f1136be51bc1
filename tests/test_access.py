"""Tries every route and socket on one user's thread, as everybody.

A request gets in if its response holds the thread's secret or if it changes the owner's rows. Each row of the table
names exactly who gets in, so a request that is simply malformed fails the test too.
"""

import asyncio
import json
from dataclasses import dataclass, field

import pytest
from channels.routing import URLRouter
from channels.testing import WebsocketCommunicator
from django.contrib import admin
from django.contrib.auth import get_user
from django.core.files.base import ContentFile
from django.db import transaction
from django.db.models import Q
from django.urls import URLResolver, get_resolver, reverse

from agentenkit import actions, feed, testing
from agentenkit.definitions.agents import registry
from agentenkit.models import AuditRecord, Memory, Pause, Thread
from agentenkit.routing import websocket_urlpatterns
from agentenkit.testing import ScriptedModel, call
from tests.agents.cards import APPROVE
from tests.mcp.serving.clients import TASKS, TOKENS, request_for
from tests.support.cards import SCRIPTED, ByDomain
from tests.support.console import make_operator
from tests.support.users import client_for, cookies_for, make_user

SECRET = "swordfish"

NOBODY = frozenset()
OWNER, READERS = frozenset({"owner"}), frozenset({"owner", "viewer"})
MANAGER, OPERATOR = frozenset({"manager"}), frozenset({"operator"})
# For what is about the site, and no tenant.
OPERATORS = OPERATOR | {"outsider"}
EVERYBODY = READERS | MANAGER | OPERATORS | {"anonymous", "stranger", "staff"}


class Tenants(ByDomain):
    def threads(self, user):
        shared = Q(user__username="owner") if user.get_username() == "viewer" else Q(pk=None)
        return Thread.objects.filter(Q(pk__in=super().threads(user)) | shared)

    def moderated(self, user):
        return Thread.objects.filter(user__email__endswith="@" + user.email.partition("@")[2])


@dataclass
class Try:
    """In `args` and `data`, "{thread}" and the like stand for ids. `sign` stands in where a page shows no content."""

    route: str
    gets_in: frozenset
    method: str = "GET"
    data: dict = field(default_factory=dict)
    args: tuple = ()
    # The thread waits for its "owner", a "manager" or the "browser", or is in one of the other states of `make_thread`.
    state: str = "owner"
    sign: str = SECRET
    query: str = ""
    headers: dict = field(default_factory=dict)


def over_mcp(gets_in, method, params, *, route="server", **options):
    body, headers = request_for(None, method, params, capabilities=TASKS if method.startswith("tasks/") else None)
    return Try(route, gets_in, "POST", body, ("guarded",), headers=headers, **options)


T, ID = {"thread": "{thread}"}, {"threadId": "{thread}"}
SUBMIT = {"call": "{call}", "decision": "submit", "argument-amount": "many"}
RESPOND = ID | {"toolCallId": "{call}", "approved": True}
OFFER = {"tab": "tab", "tools": [{"name": "paint"}]}
TAB = T | {"tab": "tab", "call": "{call}"}
SAID = [{"id": "new", "role": "user", "content": "Hello"}]
AGUI = ID | {"runId": "r", "state": {}, "tools": [], "context": [], "forwardedProps": {}, "messages": []}
RESUME = {"resume": [{"interruptId": "{call}:{seq}", "status": "cancelled"}]}

PAGE = [
    Try("chat", READERS, data=T),
    Try("open", READERS, data=T),
    Try("older", READERS, data=T),
    Try("threads", READERS),
    Try("live", READERS, data=T),
    Try("paused", READERS, data=T, state="paused", sign="paused"),
    # It only redirects.
    Try("login", EVERYBODY, sign=""),
    Try("attachment", READERS | OPERATOR, args=("{file}",)),
    Try("send", OWNER, "POST", T | {"prompt": "Hello"}, state="stopped"),
    Try("send", OWNER, "POST", T | {"prompt": "Hello", "new": "1", "agent": "guarded"}, state="stopped"),
    Try("send", OWNER, "POST", T | {"prompt": "Hello", "editMessageId": "{message}"}, state="stopped"),
    Try("check_file", OWNER, "POST", T | {"files": "upload"}, sign="is empty"),
    Try("send", OWNER, "POST", T | {"prompt": "Hello"}, state="handed_over"),
    Try("stop", OWNER, "POST", T),
    Try("remove", OWNER, "POST", T | {"run": "{queued}"}, state="queued"),
    Try("retry", OWNER, "POST", T, state="stopped"),
    Try("regenerate", OWNER, "POST", T, state="stopped"),
    Try("feedback", OWNER, "POST", T | {"entry": "{answer}", "rating": "up"}, state="rated"),
    Try("rename", OWNER, "POST", T | {"title": "New"}),
    Try("delete", OWNER, "POST", T, state="stopped"),
    Try("respond", OWNER, "POST", {"call": "{call}", "decision": "approve"}),
    Try("respond", MANAGER, "POST", {"call": "{call}", "decision": "approve"}, state="manager"),
    Try("respond", MANAGER, "POST", {"call": "{call}", "decision": "reject"}, state="manager"),
    Try("respond", MANAGER, "POST", SUBMIT, state="manager", sign="argument-key"),
    Try("respond_selected", MANAGER, "POST", {"selected": "{call}:{seq}", "decision": "approve"}, state="manager"),
    Try("inbox", MANAGER, state="manager"),
    Try("inbox", NOBODY, data={"call": "{call}"}),
    Try("inbox_live", MANAGER, data={"call": "{call}"}, state="manager"),
    Try("state", OWNER, "POST", T | {"state.draft": "New"}, state="stopped"),
    Try("offer", OWNER, "POST", T | {"page": '{"tab": "tab"}'}, state="browser"),
    Try("claim", OWNER, "POST", TAB, state="browser"),
    Try("deliver", OWNER, "POST", TAB, state="browser"),
    Try("withdraw", OWNER, "POST", TAB, state="browser"),
    Try("memories", OWNER),
    Try("forget_memory", OWNER, "POST", args=("{memory}",)),
    Try("forget_memories", OWNER, "POST"),
]
API = [
    Try("run", OWNER, "POST", ID | {"prompt": "Hello"}, state="stopped"),
    Try("control", OWNER, "POST", ID),
    Try("control", OWNER, "POST", ID | {"action": "retry"}, state="stopped"),
    Try("control", OWNER, "POST", ID | {"action": "regenerate"}, state="stopped"),
    Try("control", OWNER, "POST", ID | {"action": "remove", "runId": "{queued}"}, state="queued"),
    Try("respond", OWNER, "POST", RESPOND),
    Try("respond", MANAGER, "POST", RESPOND, state="manager"),
    Try("state", OWNER, "POST", ID | {"value": {"draft": "New"}}, state="stopped"),
    Try("feedback", OWNER, "POST", ID | {"entryId": "{answer}", "rating": None}, state="rated"),
    Try("history", READERS, data=ID),
    Try("stream", READERS, data=ID | {"since": "0"}),
    Try("usage", READERS, data=ID, sign="inputTokens"),
    Try("threads", READERS),
    Try("threads", OWNER, "PATCH", ID | {"title": "New"}),
    Try("threads", OWNER, "DELETE", ID, state="stopped"),
    Try("attachment", READERS | OPERATOR, args=("{file}",)),
    Try("openapi", EVERYBODY, sign='"openapi"'),
]
AG_UI = [
    Try("attachment", READERS | OPERATOR, args=("{file}",)),
    Try("run", READERS, "POST", AGUI, ("guarded",), sign="RUN_STARTED"),
    Try("run", OWNER, "POST", AGUI | {"messages": SAID}, ("guarded",), state="stopped"),
    Try("run", OWNER, "POST", AGUI | RESUME, ("guarded",)),
]
CHECK, TASK = {"name": "check", "arguments": {"id": "{run}"}}, {"taskId": "{run}"}
MCP = [
    over_mcp(EVERYBODY - {"anonymous"}, "tools/list", {}, sign="Give a customer their money back"),
    over_mcp(OWNER, "tools/call", {"name": "ask", "arguments": ID | {"prompt": "Hello"}}, state="stopped"),
    over_mcp(OWNER, "tools/call", CHECK, sign="{thread}"),
    over_mcp(OWNER, "tools/call", CHECK, sign="{call}", state="manager", route="server_without_slash"),
    over_mcp(OWNER, "tasks/get", TASK, sign="{thread}"),
    over_mcp(NOBODY, "tasks/update", TASK | {"inputResponses": {"{call}:{seq}": {"action": "accept"}}}),
    over_mcp(OWNER, "tasks/cancel", TASK),
    Try("resource_metadata", EVERYBODY, args=("guarded",), sign="authorization_servers"),
]
THREAD, RUN, CALL = ("{thread}",), ("{run}",), ("{call}",)
ROWS = {"thread": "{thread}", "run": "{run}", "toolcall": "{call}", "auditrecord": "{record}"}
ANSWER = {"decision-seen": "{seq}"}
DELETE_SELECTED = {"action": "delete_selected", "post": "yes"}
CLEAR = {"action": "clear_content", "confirmed": ""}
BATCH = "backfill-january"
ADMIN = [
    *(Try(f"{model}_changelist", OPERATOR, sign=f"{model}/{pk}/change/") for model, pk in ROWS.items()),
    *(Try(f"{model}_change", OPERATOR, args=(pk,)) for model, pk in ROWS.items()),
    *(Try(f"{model}_change", NOBODY, "POST", {"title": "New"}, (pk,)) for model, pk in ROWS.items()),
    *(Try(f"{model}_history", OPERATOR, args=(pk,), sign="Change history") for model, pk in ROWS.items()),
    *(Try(f"{model}_add", NOBODY, sign='name="_save"') for model in ROWS),
    *(
        attempt
        for model, pk in ROWS.items()
        for who in [OPERATOR if model == "thread" else NOBODY]
        for attempt in [
            Try(f"{model}_delete", who, "POST", {"post": "yes"}, (pk,)),
            Try(f"{model}_changelist", who, "POST", DELETE_SELECTED | {"_selected_action": pk}),
        ]
    ),
    *(Try(f"{model}_states", OPERATOR, data={"id": pk}, sign=pk) for model, pk in list(ROWS.items())[:3]),
    Try("auditrecord_states", OPERATOR, sign="{thread}"),
    Try("toolcall_live", OPERATOR, args=CALL),
    Try("thread_live", OPERATOR, args=THREAD),
    Try("thread_lock", OPERATOR, "POST", args=THREAD),
    Try("thread_reply", OPERATOR, "POST", {"text": "Hello"}, THREAD),
    Try("thread_reply", OPERATOR, args=THREAD),
    Try("thread_take_over", OPERATOR, "POST", args=THREAD),
    Try("thread_take_over", OPERATOR, "POST", {"force": ""}, THREAD, state="handed_over"),
    Try("thread_hand_back", OPERATOR, "POST", args=THREAD, state="handed_over"),
    Try("handoverqueue_changelist", OPERATOR, state="handed_over"),
    Try("reviewqueue_changelist", OPERATOR, state="rated"),
    Try("reviewqueue_mark", OPERATOR, "POST", {"seen": "{thread} {flagged}"}, state="rated"),
    Try("overview_changelist", OPERATOR, state="rated", sign="(0 of 1)"),
    Try("thread_redact", OPERATOR, args=(*THREAD, "{message}")),
    Try("thread_redact", OPERATOR, "POST", args=(*THREAD, "{message}")),
    Try("thread_export", OPERATOR, args=(*THREAD, "json")),
    Try("thread_file", OPERATOR, args=(*THREAD, "{file}")),
    Try("thread_export_user", OPERATOR, args=(*THREAD, "markdown")),
    Try("thread_erase_user", OPERATOR, "POST", args=THREAD),
    Try("thread_user", OPERATOR, data={"login": "owner"}, sign="Export as JSON"),
    Try("thread_export_user", OPERATOR, data={"user": "{owner}"}, args=("json",)),
    Try("thread_remove_text", OPERATOR, "POST", {"text": SECRET[:5]}, THREAD, sign="<mark>"),
    Try("thread_remove_text", OPERATOR, "POST", {"text": SECRET[:5], "remove": ""}, THREAD),
    Try("auditrecord_changelist", OPERATOR, "POST", CLEAR | {"_selected_action": "{record}"}, state="stopped"),
    Try("run_live", OPERATOR, args=RUN),
    Try("run_cancel", OPERATOR, "POST", args=RUN),
    Try("run_retry", OPERATOR, "POST", args=RUN, state="stopped"),
    Try("run_changelist", OPERATOR, "POST", {"action": "cancel_runs", "_selected_action": "{run}"}),
    Try("run_changelist", OPERATOR, "POST", {"action": "retry_runs", "_selected_action": "{run}"}, state="stopped"),
    Try("toolcall_answer", OPERATOR, "POST", ANSWER, CALL, state="manager"),
    Try("toolcall_answer", OPERATOR, "POST", ANSWER | {"decision-approve": "1"}, CALL),
    Try("batch_changelist", OPERATOR, sign=BATCH),
    Try("batch_show", OPERATOR, data={"name": BATCH}, sign=f"Batch {BATCH}"),
    Try("batch_cancel", OPERATOR, "POST", query=f"?name={BATCH}"),
    Try("batch_retry", OPERATOR, "POST", query=f"?name={BATCH}", state="stopped"),
    Try("overview_changelist", OPERATOR, sign="{call}"),
    Try("overview_live", OPERATOR, sign="{call}"),
    Try("usagereport_changelist", OPERATOR, data={"by": "agent"}, sign="guarded"),
    Try("catalogue_changelist", OPERATORS, sign="Give a customer their money back"),
    # A pause holds for every tenant.
    Try("catalogue_pause", NOBODY, "POST", {"kind": "agent", "name": "guarded"}),
]
TABLE = [
    (prefix + attempt.route, attempt)
    for prefix, attempts in {
        "agentenkit:": PAGE,
        "agentenkit_api:": API,
        "agentenkit_agui:": AG_UI,
        "agentenkit_mcp:": MCP,
        # This call found no records. The app's own tests download from one that did.
        "agentenkit_records:": [Try("download", NOBODY, args=CALL)],
        "agentenkit_health:": [Try(route, EVERYBODY, sign='"ok"') for route in ("site", "web")],
        "admin:agentenkit_": ADMIN,
    }.items()
    for attempt in attempts
]
CHAT_SOCKET, INBOX_SOCKET = "/chat/agentenkit/live/?thread={thread}", "/chat/agentenkit/inbox/"
SOCKETS = {CHAT_SOCKET: READERS, INBOX_SOCKET: MANAGER}


@pytest.fixture
def people(configure, settings, tmp_path, monkeypatch):
    configure(POLICY=f"{__name__}.Tenants", AUTHENTICATE=TOKENS, MCP_WAIT_SECONDS=0)
    monkeypatch.setattr(registry["guarded"], "serve_mcp", True)
    settings.MEDIA_ROOT = tmp_path
    return {
        "anonymous": None,
        **{name: make_user(username=name) for name in ("stranger", "viewer", "owner")},
        "staff": make_user(is_staff=True),
        "manager": make_user(APPROVE),
        "operator": make_operator(),
        # Has every permission, in another tenant.
        "outsider": make_operator(APPROVE, email="outsider@example.org"),
    }


def make_thread(owner, state):
    """Gives the ids of a thread that has the secret in everything."""
    tool = "paint" if state == "browser" else "repay"
    with ScriptedModel(call(tool, key=SECRET, amount=500 if state == "manager" else 5)):
        upload = actions.Upload("note.txt", SECRET.encode())
        run = testing.finish(actions.send(owner, SECRET, agent="guarded", uploads=[upload], page=OFFER))
    run.thread.runs.update(batch=BATCH)
    pending, thread = testing.pending(run), run.thread
    if state == "stopped":
        run.stop()
    elif state == "handed_over":
        thread.hand_over(SECRET)
    elif state == "paused":
        Pause.objects.create(kind="agent", name="guarded")
    elif state == "rated":
        with ScriptedModel(SECRET):
            answer = testing.approve(run, owner).messages.latest("seq")
        actions.rate(owner, thread.pk, answer.pk, "down", SECRET)
        thread.refresh_from_db()
    rows = {
        "answer": state == "rated" and answer,
        "owner": owner,
        "thread": thread,
        "run": run,
        "queued": state == "queued" and actions.send(owner, SECRET, thread_id=thread.pk, if_busy="queue"),
        "call": pending,
        "message": thread.messages.get(role="user"),
        "file": thread.attachments.get(),
        "record": AuditRecord.objects.filter(action="requested").first(),
        "memory": Memory.objects.create(user=owner, text=SECRET),
    }
    versions = {"seq": str(pending.seq), "flagged": thread.flag_version}
    return {name: str(row.pk) for name, row in rows.items() if row} | versions


def filled(value, ids):
    text = json.dumps(value)
    for name, pk in ids.items():
        text = text.replace(f"{{{name}}}", pk)
    return json.loads(text)


def owners_rows(ids):
    thread = Thread.objects.filter(pk=ids["thread"])
    counts = [model.objects.count() for model in (Memory, Pause)] + [AuditRecord.objects.exclude(content={}).count()]
    return list(thread.values()), list(thread.values_list("runs", "calls")), counts, AuditRecord.objects.exists()


def gets_in(role, client, route, attempt, ids):
    url, data, before = reverse(route, args=filled(attempt.args, ids)), filled(attempt.data, ids), owners_rows(ids)
    is_json = attempt.method != "GET" and route.startswith("agentenkit_")
    if "files" in data:
        data["files"] = ContentFile(b"", name="empty.txt")
    options = {"content_type": "application/json"} if is_json else {}
    headers = SCRIPTED | filled(attempt.headers, ids)
    if route.startswith("agentenkit_mcp:") and role != "anonymous":
        headers["Authorization"] = f"Bearer {get_user(client).username}"
    with transaction.atomic():
        response = getattr(client, attempt.method.lower())(url + attempt.query, data, headers=headers, **options)
        changed = owners_rows(ids) != before
        # A stream of events does not end, and its first chunk has the backlog.
        is_endless = response.get("Content-Type") == "text/event-stream"
        body = next(iter(response)) if is_endless else response.getvalue()
        transaction.set_rollback(True)
    # No worker runs here, which the health check reports.
    assert response.status_code < 500 or (route, response.status_code) == ("agentenkit_health:site", 503)
    if attempt.method != "GET" and attempt.sign == SECRET:
        # Those who may read may be shown the thread when they are refused.
        return changed or (SECRET in body.decode() and role not in READERS | OPERATOR)
    assert not changed, "Reading changed something."
    return filled(attempt.sign, ids) in body.decode() or SECRET in body.decode()


@pytest.mark.django_db
@pytest.mark.parametrize(
    "state", ["owner", "manager", "browser", "stopped", "queued", "handed_over", "paused", "rated"]
)
def test_each_route_lets_in_exactly_those_whom_the_table_names(people, state):
    ids, clients = make_thread(people["owner"], state), {role: client_for(user) for role, user in people.items()}
    wrong = []
    for route, attempt in TABLE:
        if attempt.state == state:
            found = {role for role, client in clients.items() if gets_in(role, client, route, attempt, ids)}
            if found != attempt.gets_in:
                wrong.append(f"{attempt.method} {route} {attempt.data}: {sorted(found)}")
    assert not wrong, "\n".join(wrong)


async def socket_for(user, address, origin=b"http://localhost"):
    cookies = await feed.in_reader_thread(lambda: cookies_for(user))
    cookie = "; ".join(map("=".join, cookies.items())).encode()
    headers = [(b"host", b"localhost"), (b"origin", origin), (b"cookie", cookie)]
    return WebsocketCommunicator(URLRouter(websocket_urlpatterns), address, headers)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("address", "readers"), SOCKETS.items())
def test_each_socket_tells_exactly_those_whom_the_table_names_and_no_other_site(people, address, readers):
    ids = make_thread(people["owner"], "manager")

    async def hears(user, origin):
        socket = await socket_for(user, filled(address, ids), origin)
        accepted, _ = await socket.connect(30)
        first = await socket.receive_output(30) if accepted else {}
        await socket.disconnect(timeout=30)
        return SECRET in first.get("text", "")

    async def listeners(origin):
        return {role for role, user in people.items() if await hears(user, origin)}

    assert asyncio.run(listeners(b"http://localhost")) == readers
    assert asyncio.run(listeners(b"http://example.org")) == NOBODY


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("address", "role", "loss"),
    [
        (CHAT_SOCKET, "viewer", {"username": "former-viewer"}),
        (CHAT_SOCKET, "owner", {"is_active": False}),
        (INBOX_SOCKET, "manager", {"is_active": False}),
    ],
)
def test_a_socket_ends_when_access_is_lost(people, address, role, loss):
    ids, user = make_thread(people["owner"], "manager"), people[role]

    async def listen():
        socket = await socket_for(user, filled(address, ids))
        await socket.connect(30)
        assert SECRET in await socket.receive_from(30)
        vars(user).update(loss)
        await feed.in_reader_thread(user.save)
        last = ""
        async with asyncio.timeout(30):
            while (frame := await socket.receive_output(30))["type"] != "websocket.close":
                last = frame["text"]
        await socket.disconnect(timeout=30)
        return last

    assert "ACCESS_LOST" in asyncio.run(listen())


def routes_in(patterns, namespace="", path=""):
    for pattern in patterns:
        where = path + str(pattern.pattern)
        if isinstance(pattern, URLResolver):
            yield from routes_in(pattern.url_patterns, pattern.namespace or namespace, where)
        elif where.endswith("<path:object_id>/") and not pattern.name:
            # Django's admin only redirects this old address to the object's page.
            continue
        elif namespace.startswith("agentenkit") or where.startswith("admin/agentenkit/"):
            yield f"{namespace}:{pattern.name}"


def test_the_table_lists_every_route_admin_action_and_socket():
    assert set(routes_in(get_resolver().url_patterns)) == {route for route, _ in TABLE}
    consoles = [each for each in admin.site._registry.values() if each.opts.app_label == "agentenkit"]
    actions = {(f"{each.opts.model_name}_changelist", name) for each in consoles for name in each.actions or ()}
    assert actions <= {(attempt.route, attempt.data.get("action")) for attempt in ADMIN}
    paths = [address[1:].partition("?")[0] for address in SOCKETS]
    assert all(any(map(pattern.resolve, paths)) for pattern in websocket_urlpatterns)
