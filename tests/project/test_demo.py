"""The demo site, and the launcher behind `make demo`."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from project import environment
from tests.support.demo import DemoSite
from tests.support.models import call, script
from tests.support.processes import Process, free_port
from tests.support.sites import ROOT, clean_environment
from tests.support.users import HttpSession
from tests.support.waiting import eventually


class Launcher(Process):
    """In a process group of its own, as a shell starts a command."""

    def __init__(self, directory, port, **env):
        env = {**clean_environment(), "DEMO_DIR": str(directory), **env}
        command = [sys.executable, "-m", "project.demo", "--port", port]
        super().__init__(command, directory / "demo.log", cwd=ROOT, env=env, process_group=0)

    def is_ready(self):
        return "Ctrl-C" in self.log

    def signal_group(self, number):
        """Whether any process was left to receive it."""
        try:
            os.killpg(self.pid, number)
        except ProcessLookupError:
            return False
        return True

    def close(self):
        self.signal_group(signal.SIGKILL)
        self.wait()


def log_in(http, username):
    form = {"username": username, "password": "demo"}
    page = http.post("/accounts/login/", data=form)
    http.headers["X-CSRFToken"] = http.cookies["csrftoken"]
    return page


def answer_to(http, prompt):
    thread = http.post("/api/agent/run", json={"agent": "support", "prompt": prompt}).json()["threadId"]

    def finished():
        history = http.get("/api/agent/history", params={"threadId": thread}).json()
        assert history["thread"]["state"] == "COMPLETED", history
        return history["entries"][-1]["text"]

    return eventually(finished)


@pytest.mark.parametrize("mode", ["embedded", "production"])
def test_make_demo_serves_a_chat_until_ctrl_c(mode, request, tmp_path):
    env = {}
    if mode == "production":
        env["DATABASE_URL"] = request.getfixturevalue("postgres").url
        env["REDIS_URL"] = request.getfixturevalue("redis").url
    port = free_port()
    with Launcher(tmp_path, port, **env) as demo, HttpSession(f"http://127.0.0.1:{port}") as http:
        assert http.url in demo.log
        assert "customer / demo" in demo.log
        assert "The model is scripted" in log_in(http, "customer").text
        assert "Sample desk lamp" in answer_to(http, "Where is order 1003?")
        assert http.get("/static/shop/theme.css").status_code == 200
        assert (tmp_path / "db.sqlite3").exists() == (mode == "embedded")

        demo.signal_group(signal.SIGINT)
        assert demo.wait() == 0
        assert not demo.signal_group(0)
        assert "Traceback" not in demo.log


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        demo = Launcher(tmp_path, taken.getsockname()[1]).start(wait=False)
        assert demo.wait() == 1
    assert "make demo PORT=" in demo.log


def test_outside_make_demo_there_is_no_key_to_serve_with(tmp_path):
    env = {**clean_environment(), "DEMO_DIR": str(tmp_path)}
    (tmp_path / "secret_key").write_text("left by make demo")
    command = [sys.executable, "-c", "import project.asgi"]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    assert "Set SECRET_KEY" in done.stderr


@pytest.mark.parametrize(
    ("variables", "model"),
    [
        ({}, "python:"),
        ({"ANTHROPIC_API_KEY": "key"}, "anthropic:"),
        ({"OPENAI_API_KEY": "key"}, "openai:"),
        ({"OPENAI_API_KEY": "key", "OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}, "openai-chat:"),
        ({"GOOGLE_API_KEY": "key"}, "google:"),
        ({"OPENAI_API_KEY": "key", "DEMO_MODEL": "ollama:small"}, "ollama:small"),
    ],
)
def test_the_environment_picks_the_model(variables, model, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert environment.model().startswith(model)


@pytest.mark.once
def test_with_a_key_the_demo_uses_that_model(make_site):
    site = make_site(kind=DemoSite, mock=True)
    http = site.http(site.user("customer"))
    assert answer_to(http, script(call("find_order", number=1001), "From the provider")) == "From the provider"
    assert "The model is scripted" not in http.get("/").text


def test_people_see_only_their_own_orders_under_a_strict_policy(demo_site, browser):
    customer, manager = demo_site.http(demo_site.user("customer")), demo_site.http(demo_site.user("manager"))
    assert customer.get("/orders/1005/").status_code == 404
    assert "Sample bicycle" not in customer.get("/").text
    assert "Sample bicycle" in manager.get("/orders/1005/").text

    page = browser.open(demo_site, "/orders/1002/")
    page.get_by_label("Username").fill("customer")
    page.get_by_label("Password").fill("demo")
    with page.expect_response(f"{demo_site.url}/orders/1002/") as response:
        page.get_by_role("button", name="Log in").click()
    assert response.value.headers["content-security-policy"] == "default-src 'self'"
    page.get_by_text("Sample armchair").wait_for()
