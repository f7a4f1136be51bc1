"""A chat may be on an admin page, so its style sheets and the console's must not reach each other's elements."""

import re
from pathlib import Path

import agentenkit

PACKAGE = Path(agentenkit.__file__).parent
# The pages of evaluations are part of the console.
CONSOLE = [PACKAGE / "static/agentenkit/admin/console.css", *(PACKAGE / "contrib/evals/static").rglob("*.css")]
TEMPLATES = [PACKAGE / "templates/admin/agentenkit", PACKAGE / "contrib/evals/templates/admin"]


def classes_in(css):
    return set(re.findall(r"\.(ak(?:-[\w-]+)?)\b", css))


def chat_classes():
    return classes_in(" ".join(path.read_text() for path in PACKAGE.rglob("*.css") if path not in CONSOLE))


def test_the_console_s_templates_use_none_of_the_chat_s_classes():
    html = " ".join(path.read_text() for folder in TEMPLATES for path in folder.rglob("*.html"))
    used = set(re.findall(r"\bak\b[\w-]*", " ".join(re.findall(r'class="([^"]*)"', html))))
    assert used & chat_classes() == set()


def test_the_console_styles_the_chat_s_classes_only_inside_itself():
    lines = [line for path in CONSOLE for line in path.read_text().splitlines()]
    rules = [line for line in lines if not line.startswith(".ak-console ")]
    assert classes_in(" ".join(rules)) & chat_classes() == set()
