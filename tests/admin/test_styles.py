"""A chat may be on an admin page, so its style sheets and the console's must not reach each other's elements."""

import re
from pathlib import Path

import agentenkit

PACKAGE = Path(agentenkit.__file__).parent
CONSOLE = PACKAGE / "static/agentenkit/admin/console.css"


def classes_in(css):
    return set(re.findall(r"\.(ak(?:-[\w-]+)?)\b", css))


def chat_classes():
    return classes_in(" ".join(path.read_text() for path in PACKAGE.rglob("*.css") if path != CONSOLE))


def test_the_console_s_templates_use_none_of_the_chat_s_classes():
    html = " ".join(path.read_text() for path in (PACKAGE / "templates/admin/agentenkit").rglob("*.html"))
    used = set(re.findall(r"\bak\b[\w-]*", " ".join(re.findall(r'class="([^"]*)"', html))))
    assert used & chat_classes() == set()


def test_the_console_styles_the_chat_s_classes_only_inside_itself():
    rules = [line for line in CONSOLE.read_text().splitlines() if not line.startswith(".ak-console ")]
    assert classes_in(" ".join(rules)) & chat_classes() == set()
