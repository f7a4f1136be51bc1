import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentenkit.ui import highlight, markdown, mathml
from agentenkit.ui.incremental_markdown import IncrementalMarkdown, mark

SENTENCE = "the order left **our depot** on time and `should` reach [you](https://example.com) soon "


def repeated(unit, words):
    count = words // len(unit.split())
    return "".join(unit.replace("@", str(number % 10)) for number in range(count))


LONG = {
    "prose": lambda words: repeated(SENTENCE * 5 + "end.\n\n", words),
    "paragraph": lambda words: repeated(SENTENCE, words),
    "lines": lambda words: repeated(SENTENCE + "end\n", words),
    "chinese": lambda words: "订单已经发出。" * words,
    "code": lambda words: "```python\n" + repeated("total@ = price(@) * 2 < limit  # twice\n", words) + "```\n",
    "list": lambda words: repeated("- item @ of the **list**\n  - and a part\n", words),
    "numbers": lambda words: repeated("1. step @ of the plan\n", words),
    "table": lambda words: "| a | b |\n|---|--:|\n" + repeated("| row @ | `x` |\n", words),
}
# The window cannot move on inside these.
STUCK = {
    "quote": lambda words: repeated("> a line of plain words\n", words),
    "item": lambda words: "- " + repeated("one item of plain words ", words),
    "line of code": lambda words: "```\n" + repeated("one line of code ", words),
    "code in an item": lambda words: "1. Run:\n   ```\n" + repeated("   a line of code\n", words),
    "raw HTML": lambda words: "<script>\n" + repeated("a line of code\n", words),
}


def stream(text, size=30):
    """Each state of the page, and the patches that led to it."""
    growth, html = IncrementalMarkdown(), mark("block")
    for end in range(size, len(text) + size, size):
        patches = growth.grow(text[:end])
        for name, new in patches:
            before, found, rest = html.rpartition(mark(name))
            assert found
            # The page replaces the mark's following siblings, so what closes its parent stays.
            after = rest[closing_of_parent(rest) :]
            html = before + new + after
        yield html, patches


def closing_of_parent(html):
    depth = 0
    for tag in re.finditer(r"<(/?)(\w+)[^>]*?(/?)>", html):
        depth += -1 if tag[1] else not (tag[3] or tag[2] == "br")
        if depth < 0:
            return tag.start()
    return len(html)


def without_marks(html):
    return re.sub(r"<!--\w+-->", "", html)


def without_colours(html):
    return re.sub(r'<span class="ak-\w+">([^<]*)</span>', r"\1", without_marks(html))


def words_in(html):
    return re.findall(r"[a-z]+", re.sub(r"<[^>]*>|&\w+;", "\n", without_marks(html)))


@pytest.mark.parametrize("size", [1, 7, 30, 500])
@pytest.mark.parametrize("kind", LONG)
def test_what_streamed_equals_what_a_reload_shows(kind, size):
    text = f"# A title\n\n{LONG[kind](300).rstrip()}\n\nThe very last paragraph."
    *_, (html, _patches) = stream(text, size)
    assert without_colours(html) == without_colours(markdown.render(text))


@pytest.mark.parametrize("kind", STUCK)
def test_a_block_that_cannot_be_split_still_shows_each_word_at_once(kind):
    text = STUCK[kind](1000)
    *_, (html, _patches) = stream(text)
    assert words_in(html) == words_in(markdown.render(text))


@pytest.mark.parametrize("kind", LONG | STUCK)
def test_bytes_and_parsing_grow_with_the_length_of_an_answer_and_no_faster(kind, monkeypatch):
    parsed, parse = [], markdown.comrak.render_markdown
    monkeypatch.setattr(
        markdown.comrak, "render_markdown", lambda text, *a: parsed.append(len(text)) or parse(text, *a)
    )

    def cost(words):
        parsed.clear()
        text, growth = (LONG | STUCK)[kind](words), IncrementalMarkdown()
        sent = sum(len(patch.html) for end in range(30, len(text), 30) for patch in growth.grow(text[:end]))
        return sent, sum(parsed)

    small, large = cost(400), cost(4000)
    assert large[0] <= 12 * small[0]
    assert large[1] <= 12 * small[1]


def test_a_finished_block_is_not_sent_again():
    text = "The first paragraph.\n\n" + LONG["prose"](400)
    assert sum("first" in patch.html for _html, patches in stream(text) for patch in patches) <= 2


def test_half_written_syntax_does_not_show():
    text = "Some **bold words** and `a name` and [a link](https://example.com/x).\n\n| a | b |\n|---|---|\n| 1 | 2 |\n"
    for html, _patches in stream(text + "\nSo:\n- one\n- two", 1):
        assert not re.search(r"\*\*|`|\]\(|\||<h2", html), html


def test_code_is_coloured_while_it_streams():
    *_, (html, _patches) = stream("```python\nimport os\nimport sys\nimport re")
    assert '<span class="ak-keyword">import</span> os' in html


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.found = []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.found.append((tag, dict(attrs)))


HARMLESS_TAGS = (
    "a blockquote br button code del div em hr li ol p path pre span strong svg table tbody td th thead tr ul"
    " annotation math mi mn mo mrow mspace msup mtext semantics"
)
HARMLESS_ATTRIBUTES = (
    "align aria-hidden class d data-ak-copy data-ak-copyable dir href rel start tabindex target title type"
)
PIECES = [
    *[
        "\n",
        "\n\n",
        "\r",
        " ",
        "    ",
        "- ",
        "1. ",
        "> ",
        "# ",
        "```",
        "```html\n",
        "`",
        "**",
        "|",
        "|-|\n",
        "[",
        "]",
        '"',
    ],
    *["<script>alert(1)</script>", '<b hx-get="/x">', "</template>", "<!--block-->", "![a](http://far.example/a.png)"],
    *["[a](javascript:alert(1))", "[a](JaVa&#x09;script:x)", "<data:text/html,x>", "](", ")", "- [x] ", "word " * 130],
    *["[![a](//far.example/a)](https://example.com)", "![a](data:image/png;base64,AA)", "[a](ms-word:x)", "\x0c", "é"],
    *["$x^2$", "$$", "\\(", "\\)", "~", "\\", "<br>", "[a]: javascript:x", "[a](java~script:x)", "3. ", "&#x34000;"],
]


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join), st.integers(3, 200))
def test_a_models_text_runs_nothing_and_fetches_nothing(text, size):
    growth = IncrementalMarkdown()
    patches = [patch.html for end in range(1, len(text) + size, size) for patch in growth.grow(text[:end])]
    for html in [markdown.render(text), *patches]:
        assert "</template" not in html
        for tag, attributes in Tags(html).found:
            assert tag in HARMLESS_TAGS.split() or re.fullmatch("h[1-6]", tag)
            assert set(attributes) <= {
                *HARMLESS_ATTRIBUTES.split(),
                "viewbox",
                "display",
                "encoding",
                "value",
                *mathml.ATTRIBUTES.split(),
            }
            assert not re.match(r"\s*(?!https?:)[a-z-]+:", attributes.get("href", ""), re.IGNORECASE)


def test_an_image_becomes_a_link_to_it():
    assert Tags(markdown.render("![a cat](https://far.example/cat.png)")).found[1][1]["href"].endswith("cat.png")


def test_code_keeps_its_text_in_any_language():
    for language in ["python", "PYTHON", "no-such-language", ""]:
        html = without_colours(markdown.render(f"```{language}\n\nif a < b & c:\n\tpass\n```"))
        assert "<code>\nif a &lt; b &amp; c:\n\tpass\n</code>" in html


def test_only_common_languages_are_coloured():
    assert "ak-keyword" not in markdown.render("```gherkin\nFeature: One\n```")
    for language in highlight.LEXERS:
        assert without_colours(highlight.highlight("return 1;\n", language)) == "return 1;\n", language


def test_code_that_takes_too_long_to_colour_stays_plain(monkeypatch):
    monkeypatch.setattr(highlight, "MAX_SECONDS", -1)
    assert "<code>return 1 &lt; late\n</code>" in markdown.render("```python\nreturn 1 < late\n```")
