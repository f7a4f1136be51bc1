"""Each recipe's blocks make an app in the quick start's project, and the recipe's own tests pass there."""

import re

import pytest
from django.core.management import call_command

from tests.docs.blocks import MCP_RECIPE, RECIPES, SLACK_RECIPE, blocks
from tests.install.projects import QUICKSTART, Project


@pytest.mark.parametrize(
    "page", [page for page in RECIPES if page not in (SLACK_RECIPE, MCP_RECIPE)], ids=lambda page: page.stem
)
def test_the_recipe_works(page, tmp_path):
    assert all(block.file for block in blocks(page)), "each block begins with its file's name"
    (app,) = re.findall(r"manage\.py startapp (\w+)", page.read_text())
    with Project(tmp_path) as project:
        (tmp_path / app).mkdir()
        call_command("startapp", app, str(tmp_path / app))
        project.follow(QUICKSTART)
        project.follow(page)
        said = project.shell(
            f"from django.core.management import call_command as c; c('makemigrations', {app!r}); c('test', {app!r})"
        )
    assert f"Ran {page.read_text().count('def test_')} test" in said
    assert "Traceback" not in said
