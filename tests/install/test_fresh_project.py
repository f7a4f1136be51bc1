"""The package as it is installed, in a project as `startproject` makes it."""

from importlib.metadata import distributions
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect

from tests.browser.chats import Chat
from tests.install.hosts import WarmServer
from tests.install.projects import QUICKSTART, Project, log_in
from tests.support.models import call, script
from tests.support.sites import ROOT

CHATS = 4


def files_in(folder):
    found = (folder / "agentenkit").rglob("*")
    return {str(path.relative_to(folder)) for path in found if path.is_file() and "__pycache__" not in path.parts}


def test_the_wheel_holds_the_whole_app_and_nothing_else(wheel):
    with ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == files_in(ROOT)
    wanted = ["templates/agentenkit/chat.html", "static/agentenkit/chat.js", "migrations/0001_initial.py"]
    assert {f"agentenkit/{name}" for name in [*wanted, "api/openapi.json", "py.typed"]} <= held
    # Django reads only compiled translations.
    assert {name.removesuffix(".po") + ".mo" for name in held if name.endswith(".po")} <= held


def test_the_package_has_its_readme_and_classifiers(from_wheel):
    (package,) = distributions(path=[str(from_wheel)])
    assert (ROOT / "README.md").read_text().strip() in package.read_text("METADATA")
    assert "Framework :: Django" in package.metadata.get_all("Classifier")


def test_a_git_url_installs_what_the_wheel_does(from_git, from_wheel):
    assert files_in(from_git) == files_in(from_wheel)


@pytest.mark.usefixtures("attach")  # so that it is not marked `once`: each Django's startproject differs
def test_the_quick_start_gives_a_working_chat_in_under_20_lines(tmp_path, from_wheel, mock_model, browser):
    with Project(tmp_path, packages=from_wheel, model_url=mock_model.url) as project:
        assert 0 < len(project.follow(QUICKSTART)) < 20
        assert "WARNING" not in project.manage("migrate")
        project.manage("createsuperuser", "--noinput", "--username=sample", "--email=sample@example.com")
        project.spawn(WarmServer, "web", "manage.py", "runserver", project.port, port=project.port).wait_until_ready()
        first = browser.open(project, "/chat/")
        log_in(first, "sample")
        chats = [Chat(first)]
        for _ in range(CHATS - 1):
            page = first.context.new_page()
            page.goto("/chat/")
            chats.append(Chat(page))

        # All at once, since SQLite as startproject sets it up has no WAL and takes its write lock late.
        for chat in chats:
            step = {"words": 60, "rate": 30} | call("change_name", first_name="Sam")
            chat.send(script(step, {"words": 60, "rate": 30}))
        for chat in chats:
            expect(chat.button("Approve")).to_be_visible()
        for chat in chats:
            chat.button("Approve").dispatch_event("click")
        for chat in chats:
            expect(chat.answers).to_have_count(2)
            chat.reaches("idle")
            expect(chat.answers.last).to_contain_text("THEEND")
            expect(chat.cards).to_contain_text("Changed.")

        first.goto("/admin/agentenkit/run/")
        expect(first.locator("#result_list tbody tr", has_text="Completed")).to_have_count(CHATS)
        expect(first.locator("#user-tools")).to_contain_text("Sam.")
        assert project.shell("import agentenkit; print(agentenkit.__file__)").startswith(str(from_wheel))
        assert "Traceback" not in project.logs()
