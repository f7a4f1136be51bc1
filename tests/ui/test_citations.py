import re

import pytest

from agentenkit.parts import Source
from agentenkit.ui import citations, markdown

LINK = re.compile(r'<a class="ak-cite"[^>]*>\[1\]</a>')


@pytest.mark.parametrize(
    ("text", "after"),
    [
        ("It rains.^ Really.", "rains."),
        ("It **rains.^** Really.", "</strong>"),
        ("- one\n^- two", "one"),
        ("| a |\n| - |\n| b |\n^", "b"),
        ("See [this^ page](https://a.test) now", "</a>"),
        ("Run `ls^ -l` now", "</code>"),
        ("天气很好。^明天", "。"),
        ("```\ncode\n```^\nText", None),
        ("Both \u2e221\u2e23 of^ them", None),
    ],
)
def test_a_citation_is_a_link_and_changes_nothing_else(text, after):
    at, text = text.index("^"), text.replace("^", "")
    html = citations.render(text, [Source(1, '"><b>', "https://b.test/", "<i>", [at])])
    assert LINK.sub("", html) == markdown.render(text)
    assert LINK.split(html)[0].endswith(after) and LINK.search(html) if after else not LINK.search(html)


def test_a_number_that_the_model_wrote_becomes_the_link():
    html = citations.render("Yes [1], no [7].", [Source(1, "Terms", "/terms/", positions=[7])])
    assert LINK.sub("^", html) == markdown.render("Yes ^, no [7].")
