"""The project in awkward/: see its settings. It gets agentenkit from a git URL."""

import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
from playwright.sync_api import expect

from tests.browser.chats import Chat
from tests.install.hosts import WarmWorker
from tests.install.projects import Project, log_in
from tests.support.models import call, script
from tests.support.users import PASSWORD
from tests.support.waiting import eventually

SET_UP = f"""
from django.contrib.auth.hashers import make_password
from django.core.management import call_command
from people.models import Person

call_command("migrate")
call_command("collectstatic", interactive=False)
password = make_password({PASSWORD!r})
Person.objects.create(email="customer@example.com", password=password)
Person.objects.create(email="manager@example.com", password=password, is_superuser=True)
"""
OWN_SOCKET = "new Promise(done => new WebSocket(`ws://${location.host}/shop/who/`).onmessage = e => done(e.data))"


@pytest.fixture
def project(tmp_path, from_git, mock_model, postgres, redis):
    with Project(tmp_path, packages=from_git, model_url=mock_model.url) as project:
        (tmp_path / "mysite/settings.py").rename(tmp_path / "mysite/generated.py")
        shutil.copytree(Path(__file__).with_name("awkward"), tmp_path, dirs_exist_ok=True)
        project.env |= {"DATABASE_URL": postgres.url, "REDIS_URL": redis.url}
        project.manage("makemigrations", "people")
        project.shell(SET_UP)
        web = project.daphne("mysite.asgi:application", "--root-path=/shop")
        celery = ["-m", "celery", "-A", "mysite", "worker", "--pool=prefork", "--concurrency=2", "--loglevel=INFO"]
        project.spawn(WarmWorker, "worker", *celery).wait_until_ready()
        web.wait_until_ready()
        yield project


@pytest.mark.usefixtures("attach")  # so that it is not marked `once`
def test_everything_works_in_an_awkward_project(project, browser):
    paths = []

    def visit(path, name):
        page = browser.context(project).new_page()
        page.on("request", lambda request: paths.append(urlsplit(request.url).path))
        page.on("websocket", lambda socket: paths.append(urlsplit(socket.url).path))
        page.goto(path)
        log_in(page, f"{name}@example.com")
        return page

    eventually(lambda: requests.get(f"{project.url}/shop/health/", timeout=30).json() == {"ok": True})

    customer = visit("/shop/", "customer")
    chat = Chat(customer)
    chat.send(script(call("give_credit", amount=7), {"words": 40, "rate": 40}))
    expect(chat.cards).to_have_attribute("data-status", "waiting")
    manager = visit("/shop/help/chat/inbox/", "manager")
    manager.get_by_role("button", name="Approve", exact=True).click()
    expect(chat.answers.last).to_contain_text("THEEND")
    chat.reaches("idle")
    chat.reload()
    expect(chat.cards).to_contain_text("Approved by manager@example.com.")
    expect(customer.get_by_role("heading", name="Credit: 7")).to_be_visible()
    assert customer.evaluate(OWN_SOCKET) == "customer@example.com"

    (token,) = [cookie["value"] for cookie in customer.context.cookies() if cookie["name"] == "csrftoken"]
    body = {"prompt": script("From the API.")}
    sent = customer.request.post("/shop/help/api/agent/run", data=body, headers={"X-CSRFToken": token}).json()

    def history():
        found = customer.request.get("/shop/help/api/agent/history", params={"threadId": sent["threadId"]}).json()
        return found["thread"]["state"] == "COMPLETED" and found

    assert eventually(history)["entries"][-1]["text"] == "From the API."

    for name in ("overview", "usagereport", "catalogue", "auditrecord", "toolcall", "run", "thread"):
        assert manager.goto(f"/shop/office/agentenkit/{name}/").ok, name
    for name, key in (("run", sent["runId"]), ("thread", sent["threadId"])):
        assert manager.goto(f"/shop/office/agentenkit/{name}/{key}/change/").ok, name
        expect(manager.locator("#content")).to_contain_text("From the API.")

    assert [path for path in paths if not path.startswith(("/shop/", "/favicon"))] == []
    assert "The host's own task ran." in project.logs()
    assert "Traceback" not in project.logs()
    assert "RuntimeWarning" not in project.logs()
