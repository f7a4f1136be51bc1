"""The German catalogues are complete, and the pages use them. `make messages` brings them up to date."""

import gettext
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from django.utils import translation

import agentenkit
from agentenkit import testing
from agentenkit.models import Run
from tests.support.cards import waiting
from tests.support.console import make_operator, url
from tests.support.models import script
from tests.support.processes import program
from tests.support.users import client_for

PACKAGE = Path(agentenkit.__file__).parent
CATALOGUE = Path("locale/de/LC_MESSAGES/django.po")
MO = PACKAGE / CATALOGUE.with_suffix(".mo")
APPS = [Path(), *(each.parent.relative_to(PACKAGE) for each in sorted(PACKAGE.glob("contrib/*/apps.py")))]

GERMAN_BROWSER = {"Accept-Language": "de"}
GERMAN_PAGE = {"Agentenkit": "de"}


@pytest.fixture(autouse=True)
def _restore_language():
    """LocaleMiddleware leaves a request's language active in the thread."""
    with translation.override("en"):
        yield


def succeeds(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr


def gettext_tool(name):
    return program(name, package="gettext")


def messages_in(compiled):
    with compiled.open("rb") as file:
        return gettext.GNUTranslations(file)._catalog


def send(user, prompt):
    form = {"prompt": prompt, "agent": "helper", "thread": uuid.uuid4(), "new": "1"}
    return client_for(user).post("/chat/send/", form, headers=GERMAN_PAGE)


def test_each_catalogue_translates_exactly_the_strings_of_the_source(tmp_path):
    msgcmp = gettext_tool("msgcmp")
    copy = shutil.copytree(PACKAGE, tmp_path / "agentenkit", ignore=shutil.ignore_patterns("*.po", "__pycache__"))
    without_settings = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    succeeds(sys.executable, "-P", "-m", "django", "makemessages", "--locale=de", cwd=copy, env=without_settings)
    # To msgcmp, an empty or fuzzy translation is a missing one.
    for app in APPS:
        ours, extracted = PACKAGE / app / CATALOGUE, copy / app / CATALOGUE
        succeeds(msgcmp, "--no-fuzzy-matching", ours, extracted)
        succeeds(msgcmp, "--no-fuzzy-matching", "--use-untranslated", extracted, ours)


@pytest.mark.parametrize("app", APPS, ids=str)
def test_the_placeholders_match_and_the_compiled_catalogue_is_current(tmp_path, app):
    compiled, source = tmp_path / "django.mo", PACKAGE / app / CATALOGUE
    succeeds(gettext_tool("msgfmt"), "--check", "--output-file", compiled, source)
    assert messages_in(source.with_suffix(".mo")) == messages_in(compiled)
    assert all(messages_in(compiled).values())


def test_the_chat_page_is_german(user):
    page = client_for(user).get("/chat/", {"agent": "helper"}, headers=GERMAN_BROWSER).text
    assert 'lang="de"' in page
    assert "Neue Unterhaltung" in page
    assert "Der Server war nicht erreichbar." in page


def test_a_card_is_german(user):
    call = waiting(user, "inquire", kind="text")
    page = client_for(user).get("/chat/", {"thread": call.thread_id}, headers=GERMAN_BROWSER).text
    assert "Wartet auf Ihre Antwort" in page
    assert ">Antworten</button>" in page


def test_a_refusal_is_german(user, configure):
    configure(MAX_PROMPT_CHARS=10)
    assert "Die Nachricht hat 11 Zeichen, erlaubt sind 10." in send(user, "x" * 11).text


def test_a_run_fails_in_the_language_that_it_was_started_in(user):
    send(user, script({"fault": 400}))
    run = testing.finish(Run.objects.get(user=user))
    assert run.error == "Das Modell konnte diese Anfrage nicht annehmen."
    assert run.error in client_for(user).get("/chat/", {"thread": run.thread_id}, headers=GERMAN_BROWSER).text


def test_the_admin_is_german(user):
    call = waiting(user)
    page = client_for(make_operator()).get(url("run_change", call.run_id), headers=GERMAN_BROWSER).text
    assert "Lauf abbrechen" in page
    assert "Zeitleiste" in page


def test_the_noun_run_does_not_translate_the_admin_s_action_button():
    assert "Run" not in messages_in(MO)
