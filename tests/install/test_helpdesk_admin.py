"""The manual's admin agent in a new project, on the admins of django-helpdesk and django.contrib.auth."""

import json
from pathlib import Path

import pytest

from tests.docs.blocks import DOCS
from tests.install.projects import QUICKSTART, Project, require

pytestmark = pytest.mark.once

SETTINGS = """
INSTALLED_APPS = ["mysite", *(app for app in INSTALLED_APPS if app != "mysite"), "rest_framework", "helpdesk"]
HELPDESK_TEAMS_MODE_ENABLED = False
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
DATABASES["default"]["OPTIONS"] = {"init_command": "PRAGMA synchronous=OFF"}
"""


def test_the_agents_answers_equal_the_admins_for_each_role(tmp_path, from_wheel):
    require("helpdesk")
    with Project(tmp_path, packages=from_wheel) as project:
        project.follow(QUICKSTART)
        project.follow(DOCS / "admin-agent.md")
        project.add("mysite/settings.py", SETTINGS)
        project.add("mysite/urls.py", 'urlpatterns += [path("helpdesk/", include("helpdesk.urls"))]\n')
        project.add("mysite/answers.py", Path(__file__).with_name("admin_answers.py").read_text())
        assert "computed fields hidden_submitter_email, time_spent" in project.manage("check")
        printed = json.loads(project.shell("from mysite.answers import main; main()").splitlines()[-1])
    differing = [each for each in printed["answers"] if each[1] != each[2]]
    assert not differing, "\n".join(f"{question}\n  admin: {a}\n  agent: {b}" for question, a, b in differing)
    # So that they do not agree merely because both refuse everything.
    assert sum(bool(isinstance(shown, dict) and shown["log"]) for _, shown, _ in printed["answers"]) >= 15
    assert printed["chats"] == [True, True, False, False]
