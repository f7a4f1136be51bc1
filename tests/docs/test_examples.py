"""Every Python block of the manual runs, and every link in it leads somewhere."""

import inspect
import re
import sys
from copy import deepcopy
from types import ModuleType

import pytest
from django.conf import settings
from django.urls import include, path
from pydantic_ai.providers import infer_provider_class

from agentenkit import signals
from agentenkit.checks.agents import check_agents
from agentenkit.conf import Config
from agentenkit.definitions import agents
from agentenkit.testing import FunctionModel, block_real_models
from tests.contrib.knowledge.conftest import only_its_own_knowledge as only_its_own_knowledge
from tests.contrib.library import models as library
from tests.docs.blocks import DOCS, RECIPES, blocks
from tests.support.sites import ROOT

PAGES = [*ROOT.glob("README.md"), *ROOT.glob("CHANGELOG.md"), *sorted(DOCS.glob("*.md"))]
MOST_EXEMPT = 4


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def namespace(user, monkeypatch, only_its_own_knowledge):
    """A module that stands for every file of a project, with none of the suite's agents."""
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    monkeypatch.setattr(signals.input_requested, "receivers", list(signals.input_requested.receivers))
    monkeypatch.setitem(sys.modules, "library.models", library)
    agents.declared.clear()
    agents.registry.clear()
    copied = {name: deepcopy(getattr(settings, name)) for name in ("INSTALLED_APPS", "MIDDLEWARE", "AGENTENKIT")}
    vars(module).update(copied, BASE_DIR=ROOT, DATABASES={}, include=include, path=path, urlpatterns=[], user=user)
    return vars(module)


@pytest.mark.once
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name_of)
def test_the_examples_run(page, namespace, request):
    with block_real_models(), FunctionModel(lambda request: "OK"):
        for block in blocks(page):
            # With its lines where they are in the page, for tracebacks.
            code = compile("\n" * block.line + block.code, page, "exec")
            if block.runs:
                exec(code, namespace)
                Config.model_validate(namespace["AGENTENKIT"])
        assert check_agents() == []
        for name, test in namespace.items():
            if name.startswith("test_"):
                test(*map(request.getfixturevalue, inspect.signature(test).parameters))


def test_few_examples_are_exempt():
    assert sum(not block.runs for page in PAGES for block in blocks(page)) <= MOST_EXEMPT


@pytest.mark.once
def test_no_model_that_we_suggest_is_deprecated():
    files = [*PAGES, *RECIPES, ROOT / "project/environment.py", ROOT / "agentenkit/checks/agents.py"]
    text = "".join(file.read_text() for file in files)
    named = set(re.findall(r"\b(anthropic|openai|google)(?:-chat)?:(\w[\w.-]*\w)", text))
    assert named
    assert [
        name for provider, name in named if infer_provider_class(provider).model_profile(name).get("deprecation")
    ] == []


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES + RECIPES:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name_of(page)}: {file}#{anchor}")
    assert broken == []
