"""The manual's `Knowledge` class in a Wagtail project, kept current by the embedded worker."""

import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.docs.blocks import DOCS
from tests.install.projects import QUICKSTART, log_in
from tests.install.test_wagtail_project import MOVE_UP, SET_UP, WagtailProject
from tests.support.processes import Server
from tests.support.waiting import eventually

pytestmark = pytest.mark.once

MODEL = """
from wagtail import blocks
from wagtail.fields import RichTextField, StreamField


class HelpPage(Page):
    intro = RichTextField(blank=True)
    body = StreamField([("text", blocks.RichTextBlock()), ("steps", blocks.ListBlock(blocks.CharBlock()))], blank=True)
"""
MIGRATE = 'from django.core.management import call_command; call_command("makemigrations", "home")'
PUBLISH = """
for title in ("Returns", "Salaries", "Recalls"):
    intro = '<p data-block-key="a">See <a linktype="page" id="3">our shop</a> &amp; ask.</p>'
    body = [
        {"type": "text", "value": f"<h2>Cards</h2><p>{title} take <b>five</b> days.</p>"},
        {"type": "steps", "value": ["Pack", "Post"]},
    ]
    page = HomePage.objects.get().add_child(instance=HelpPage(title=title, intro=intro, body=body))
    page.save_revision().publish()
    page.intro = "<p>A draft</p>"
    page.save_revision()
"""
WITHDRAW = """
PageViewRestriction.objects.create(page=Page.objects.get(title="Salaries"), restriction_type="login")
Page.objects.get(title="Recalls").unpublish()
from agentenkit.contrib.knowledge.models import Index
from django.utils import timezone
Index.objects.update(scan_at=timezone.now())
"""


def test_published_pages_are_found_and_withdrawn_ones_leave(tmp_path, from_wheel, browser):
    with WagtailProject(tmp_path, packages=from_wheel) as project:
        project.follow(QUICKSTART)
        project.follow(DOCS / "knowledge.md")
        project.add("mysite/urls.py", MOVE_UP)
        project.add("home/models.py", MODEL)
        project.shell(MIGRATE + SET_UP)
        project.spawn(
            Server, "web", "manage.py", "runserver", "--noreload", project.port, port=project.port
        ).wait_until_ready()
        page = browser.open(project, "/django-admin/agentenkit_knowledge/index/")
        log_in(page, "sample")
        project.shell(PUBLISH)

        def passages():
            with closing(sqlite3.connect(tmp_path / "db.sqlite3", timeout=20)) as database:
                return database.execute("SELECT section, text FROM agentenkit_knowledge_passage ORDER BY id").fetchall()

        eventually(lambda: len(passages()) == 6)
        project.shell(WITHDRAW)
        eventually(lambda: len(passages()) == 2)
        assert passages() == [("", "See our shop & ask."), ("Cards", "Returns take five days.\n\n- Pack\n- Post")]

        page.get_by_role("link", name="help", exact=True).click()
        page.get_by_label("Query").fill("five days")
        page.get_by_role("button", name="Search").click()
        expect(page.get_by_role("link", name="Returns › Cards")).to_have_attribute("href", "/returns/")
        assert "Traceback" not in project.logs()
