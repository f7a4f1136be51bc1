import re

import pytest

from agentenkit.parts import Source
from agentenkit.ui import citations, markdown
from agentenkit.utils import citation_markers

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


def linked(text):
    """The text that shows, with each link's label in braces. Sources 1 to 3 exist."""
    found = citation_markers.positions(text).items()
    html = citations.render(text, [Source(number, "T", "/t/", "P", at) for number, at in found if number <= 3])
    return re.sub(r"<[^>]*>", "", re.sub(r'<a class="ak-cite"[^>]*>([^<]*)</a>', r"{\1}", html))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Yes[1][2], no [9].", "Yes{[1]}{[2]}, no [9]."),
        ("Yes [1, 2] and [3,9] and [1-3].", "Yes [{1}, {2}] and [{3},9] and [{1}-{3}]."),
        ("**Yes [1]** and *so*[^2]", "Yes {[1]} and so{[2]}"),
        ("是的【1】。【2†source】", "是的{[1]}。{[2]}"),
        ("From $5 [1] to $6 [2].", "From $5 {[1]} to $6 {[2]}."),
        ("| a |\n| - |\n| b [1] |", "ab {[1]}"),
        ("Use `rows[1]` [2]", "Use rows[1] {[2]}"),
        ("- So [2]:\n  ```\n  rows[1]\n  ```", "So {[2]}:Copyrows[1]\n"),
        ("So [2]\n\n    rows[1]", "So {[2]}Copyrows[1]\n"),
        ("So [2]\n~~~python\nrows[1]", "So {[2]}pythonCopyrows[1]"),
        ("[1](/other) and [see [2]](/other) [3]", "1 and see [2] {[3]}"),
        ("In [0, 1] or [1-2024], [01]", "In [0, 1] or [1-2024], [01]"),
        ("Yes [1].\n\n[1]: https://other.test/", "Yes {[1]}.{[1]}: https://other.test/"),
        ("&#x2e22;7&#x2e23; [1]", "\u2e227\u2e23 {[1]}"),
    ],
)
def test_the_numbers_that_a_model_writes(text, shown):
    assert linked(text) == shown


@pytest.mark.parametrize("formula", ["$x[1]$", r"\(x[1]\)", "$$\nx[1]\n$$"])
def test_a_formula_keeps_its_index(formula):
    assert not citation_markers.find(formula)
    assert linked(f"So [2]\n\n{formula}") == re.sub(r"<[^>]*>", "", markdown.render(f"So {{[2]}}\n\n{formula}"))


@pytest.mark.parametrize("written", [True, False], ids=["numbers", "a web search"])
def test_links_do_not_multiply_a_source_s_address_and_passage(written):
    text = "".join(f"[{number}] " if written else "word " for _ in range(100) for number in range(1, 21))
    positions = citation_markers.positions(text) if written else dict.fromkeys(range(1, 21), range(4, 1000, 5))
    sources = [Source(number, '"' * 300, "/" + "&" * 1999, '"' * 300, list(at)) for number, at in positions.items()]
    html = citations.render(text, sources)
    assert len(html) < 100 * len(text)
    assert re.sub(r"<[^>]*>" if written else r"(?s)<a .*?</a>|</?p>", "", html).split() == text.split()
    assert all(f">[{number}]</a>" in html for number in positions)
