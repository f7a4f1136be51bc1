"""docs/deployment.md, with real nginx, Daphne, a worker, PostgreSQL and Redis."""

import json
import re

import pytest
from playwright.sync_api import expect

from agentenkit.conf import MIB
from tests.browser.chats import Chat
from tests.install.projects import MOCK_KEY, log_in
from tests.operations.deployments import Deployment
from tests.support.files import PNG
from tests.support.models import call, script
from tests.support.processes import free_port
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def site(tmp_path_factory, mock_model):
    with Deployment(tmp_path_factory.mktemp("deployment"), model_url=mock_model.url) as deployment:
        yield deployment.start()


def send(site, http, prompt, **options):
    response = http.post(f"{site.url}/api/agent/run", json={"prompt": prompt}, timeout=30, **options)
    assert response.status_code == 202, response.text
    return response.json()["threadId"]


def first_event(site, http, thread, kind):
    query = {"threadId": thread, "since": 0}
    with http.get(f"{site.url}/api/agent/stream", params=query, stream=True, timeout=30) as stream:
        events = (json.loads(line[5:]) for line in stream.iter_lines(None) if line.startswith(b"data:"))
        return next(event["payload"] for event in events if event["type"] == kind)


def health(site, http, path=""):
    response = http.get(f"{site.url}/health/{path}", timeout=30)
    return response.status_code, response.json()


def test_nginx_passes_events_on_while_the_answer_is_unfinished(site):
    http = site.http()
    thread = send(site, http, script({"text": "Only half of this ever comes", "fault": "stall"}))
    assert first_event(site, http, thread, "TEXT_DELTA")["text"].startswith("Only")
    http.post(f"{site.url}/api/agent/control", json={"threadId": thread}, timeout=30).raise_for_status()


def test_a_visitor_counts_by_the_address_that_nginx_saw(site):
    http = site.http()
    http.get_adapter(site.url).init_poolmanager(1, 1, source_address=("127.0.0.7", 0))
    thread = send(site, http, script(call("whose_limits"), "Done"), headers={"X-Forwarded-For": "192.0.2.1"})
    assert first_event(site, http, thread, "TOOL_CALL_RESULT")["result"] == "address:127.0.0.7"


@pytest.mark.parametrize(("size", "status"), [(10 * MIB, 303), (10 * MIB + 1, 400), (25 * MIB, 413)])
def test_nginx_lets_the_largest_file_through(site, size, status):
    files = {"files": ("large.png", PNG.ljust(size))}
    form = {"prompt": "Look", "agent": "guide"}
    response = site.http().post(f"{site.url}/chat/send/", form, files=files, allow_redirects=False, timeout=60)
    assert response.status_code == status


def test_the_settings_pass_our_deployment_checks(site):
    assert "no issues" in site.manage("check", "--deploy", "--tag=agentenkit")


def test_the_doctor_finds_it_healthy(site):
    eventually(lambda: health(site, site.http()) == (200, {"ok": True}))
    said = site.manage("agentenkit_doctor", "--timeout=60")
    assert "broker: redis://127.0.0.1:" in said
    found = re.findall(r"^ok +([^:]+):", said, re.MULTILINE)
    assert found == ["database", "broker", "channel layer", "workers", "model default"]


def test_the_doctor_names_each_service_that_is_away_and_no_password(site):
    nowhere = free_port()
    env = {"PGPORT": str(nowhere), "PGPASSWORD": "hunter2", "REDIS_URL": f"redis://:hunter2@127.0.0.1:{nowhere}/0"}
    said = site.manage("agentenkit_doctor", status=1, env=env | {"OPENAI_BASE_URL": f"http://127.0.0.1:{nowhere}"})
    assert "Not working: database, broker, channel layer, workers, model default." in said
    for name in ("DATABASES", "CELERY_BROKER_URL", "CHANNEL_LAYERS", "BASE_URL"):
        assert name in said
    assert said.count(str(nowhere)) >= 4, "each cause says where it tried"
    assert not re.search(f"hunter2|{MOCK_KEY}|Traceback", said)


def test_a_socket_and_a_waiting_card_outlive_a_rolling_deploy(site, browser):
    page = browser.open(site, "/admin/login/?next=/chat/%3Fagent=assistant", ignore_https_errors=True)
    log_in(page, "sample")
    chat = Chat(page)
    chat.send(script(call("change_name", first_name="Sam"), "Hello, Sam."))
    expect(chat.button("Approve")).to_be_visible()

    old, site.worker = site.worker, site.start_worker("new-worker").wait_until_ready()
    old.terminate()
    assert old.wait() == 0
    site.web.stop()
    expect(chat.root).not_to_have_attribute("data-connection", "live")
    site.web.start()

    chat.connected()
    chat.button("Approve").click()
    expect(chat.answers).to_have_text(["Hello, Sam."])


def test_health_says_what_is_missing(site):
    http = site.http()
    site.worker.terminate()
    site.worker.wait()
    eventually(lambda: health(site, http) == (503, {"ok": False, "cause": "worker"}))
    assert health(site, http, "web/") == (200, {"ok": True})
    site.worker.start()
    eventually(lambda: health(site, http) == (200, {"ok": True}))

    site.postgres.stop()
    assert health(site, http) == health(site, http, "web/") == (503, {"ok": False, "cause": "database"})
    site.postgres.start()
    eventually(lambda: health(site, http) == (200, {"ok": True}))
