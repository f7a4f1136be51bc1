"""The code blocks of the manual."""

import re
from dataclasses import dataclass
from itertools import pairwise

from markdown_it import MarkdownIt

from tests.support.sites import ROOT

DOCS = ROOT / "docs"
RECIPES = sorted(DOCS.glob("recipes/*.md"))
# They need a stand-in for Slack, and MCP clients, so their tests are not on their pages.
SLACK_RECIPE, MCP_RECIPE = DOCS / "recipes/slack.md", DOCS / "recipes/mcp-sign-in.md"


@dataclass(frozen=True)
class Block:
    code: str
    line: int
    # False under a line `<!-- not run: why -->`.
    runs: bool

    @property
    def file(self):
        """Where it belongs in a project, if its first line says so."""
        named = re.match(r"(?:# |\{# )([\w/]+\.(?:py|html))\b", self.code)
        return named[1] if named else ""


def blocks(page, language="python"):
    tokens = MarkdownIt().parse(page.read_text())
    return [
        Block(token.content, token.map[0] + 1, not re.match(r"<!-- not run: \S", before.content))
        for before, token in pairwise(tokens)
        if token.type == "fence" and token.info == language
    ]
