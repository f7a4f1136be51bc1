"""The quick start in a project as `wagtail start` makes it, whose last URL pattern takes every path."""

import sys

import pytest
from playwright.sync_api import expect

from tests.browser.chats import Chat
from tests.install.conftest import run
from tests.install.projects import QUICKSTART, Project, log_in, require
from tests.support.models import call, script
from tests.support.processes import Server

pytestmark = pytest.mark.once

MOVE_UP = "urlpatterns.insert(0, urlpatterns.pop())\n"
SET_UP = """
from django.core.management import call_command

call_command("migrate", skip_checks=False)
call_command("createsuperuser", "--noinput", "--username=sample", "--email=sample@example.com")
"""


class WagtailProject(Project):
    def create(self):
        require("wagtail")
        run(sys.executable, "-m", "wagtail.bin.wagtail", "start", "mysite", self.directory, env=self.env)
        self.env["DJANGO_SETTINGS_MODULE"] = "mysite.settings.dev"

    def add(self, name, text):
        super().add(name.replace("settings.py", "settings/base.py"), text)


def test_a_shadowed_chat_fails_the_checks_and_works_once_it_is_moved_up(tmp_path, from_wheel, mock_model, browser):
    with WagtailProject(tmp_path, packages=from_wheel, model_url=mock_model.url) as project:
        project.follow(QUICKSTART)
        assert 'move include("agentenkit.urls") above' in project.manage("agentenkit_doctor", status=1)

        project.add("mysite/urls.py", MOVE_UP)
        project.shell(SET_UP)
        project.spawn(
            Server, "web", "manage.py", "runserver", "--noreload", project.port, port=project.port
        ).wait_until_ready()
        page = browser.open(project, "/chat/")
        log_in(page, "sample")
        chat = Chat(page)
        chat.send(script(call("change_name", first_name="Sam"), "Done, Sam."))
        chat.button("Approve").click()
        expect(chat.answers.last).to_contain_text("Done, Sam.")
        chat.button("Good answer").click()
        expect(chat.button("Good answer")).to_have_attribute("aria-pressed", "true")
        assert "100% (1 of 1)" in page.request.get("/django-admin/agentenkit/overview/").text()
        assert page.request.get("/").ok
        assert "Traceback" not in project.logs()
