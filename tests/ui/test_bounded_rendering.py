import json
import re
import subprocess
import sys
from html import unescape
from pathlib import Path

import pytest
from django.template import Context, Template

from agentenkit.ui import display, highlight, markdown
from tests.ui.costly import KNOWN, header
from tests.ui.test_markdown import Tags, stream, without_marks


def visible(html):
    return unescape(re.sub(r"<[^>]*>", "", without_marks(html).replace("<br>", "\n").replace("<br />", "\n")))


def tags(html, name):
    return [attributes for tag, attributes in Tags(html).found if tag == name]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces a cap on the address space.")
@pytest.mark.parametrize("check", ["whole", "streamed"])
def test_time_memory_and_output_grow_no_faster_than_the_text(check):
    command = [sys.executable, "-m", "tests.ui.costly", check]
    child = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert child.returncode == 0, (child.stdout.splitlines()[-1:], child.stderr[-1000:])


COSTLY = {
    "table": header(100) + "<b>&x\n" * 300 + "end",
    "addresses": "<b>& " + "a@b.co, " * 2000 + "end",
    "quotes": ">" * 100 + " <b>&\n\n*end*",
}


@pytest.mark.parametrize("kind", COSTLY)
def test_a_fallback_shows_every_character_as_text(kind):
    html = Template("{% load agentenkit %}{{ text|agent_markdown }}").render(Context({"text": COSTLY[kind]}))
    assert visible(html) == COSTLY[kind]
    assert {tag for tag, _attributes in Tags(html).found} <= {"p", "br"}


def test_html_out_of_proportion_to_its_text_is_replaced_by_the_text(monkeypatch):
    monkeypatch.setattr(markdown.limits, "HTML_PER_CHAR", 1)
    assert markdown.render("*a* " * 5000) == f"<p>{'*a* ' * 5000}</p>"


def test_a_costly_table_leaves_the_rest_of_the_answer_formatted():
    html = markdown.render(f"# A title\n\n{COSTLY['table']}\n\nSee https://example.com")
    assert tags(html, "h1")
    assert tags(html, "a")


@pytest.mark.parametrize("size", [7, 500, 10_000])
@pytest.mark.parametrize("before", ["", "Hello\n\n", "- word\n" * 200 + "\n", header(20) + ("|word" * 20 + "\n") * 20])
def test_a_stream_that_turns_costly_shows_each_word_once(before, size):
    text = before + "".join(f"w{number}\n" for number in range(400)) + "\n" + COSTLY["table"] + "\n\nw400"
    *_, (html, _patches) = stream(text, size)
    words = re.compile(r"word|w\d+|&x")
    assert words.findall(visible(html.replace("<", " <"))) == words.findall(text)


@pytest.mark.parametrize(("columns", "rows", "cell"), [(8, 3000, " 12.50 "), (200, 50, "1"), (30, 300, " ")])
def test_a_big_table_that_spells_out_its_cells_is_a_table(columns, rows, cell):
    text = header(columns) + (f"|{cell}" * columns + "|\n") * rows
    assert markdown.render(text).count("<td>") == columns * rows
    *_, (html, _patches) = stream(text + "\nThe very last paragraph.", 2000)
    assert html.count("<td>") == columns * rows


@pytest.mark.parametrize(("count", "separator"), [(10_000, "\n"), (10_000, "\n- "), (700, ", ")])
def test_a_long_list_of_addresses_has_its_links(count, separator):
    text = separator.join(f"person{number}@example.com" for number in range(count))
    assert markdown.render(text).count('href="mailto:') == count


def test_a_deep_quote_in_a_stream_stays_text():
    *_, (html, _patches) = stream(KNOWN["nested quotes"].text(500))
    assert visible(html) == KNOWN["nested quotes"].text(500)


def test_a_link_inside_a_link_cannot_open_another_program():
    html = markdown.render("[a <ms-word:x> b <ms-excel:y> c](https://example.com)")
    assert [link["href"] for link in tags(html, "a")] == ["https://example.com"]
    assert visible(html) == "a <ms-word:x> b <ms-excel:y> c"


def test_an_answer_has_one_budget_for_colouring_all_its_code(monkeypatch):
    monkeypatch.setattr(markdown, "MAX_TOTAL_SECONDS", -1)
    assert "<code>return 1 &lt; 2\n</code>" in markdown.render("```python\nreturn 1 < 2\n```")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("markdown", "```gherkin\nFeature: One\n```\n"),
        ("http", "HTTP/1.1 200 OK\nContent-Type: text/x-gherkin\n\nFeature: One\n"),
        ("postgres", "$$\nFeature: One\n$$ LANGUAGE gherkin;\n"),
    ],
)
def test_code_cannot_choose_a_lexer_that_is_not_listed(language, code):
    assert '"ak-keyword">Feature' not in highlight.highlight(code, language)


def test_indentation_cannot_multiply_a_deep_value():
    deep = [0] * 5000
    for _ in range(30):
        deep = [deep]
    shown = display.value(deep, 0)
    assert json.loads(shown) == deep
    assert len(shown) < 11_000


def test_an_ordinary_large_value_is_indented():
    orders = {"data": {"orders": [{"id": number, "lines": [{"sku": "A", "count": 1}]} for number in range(500)]}}
    assert display.value(orders, 0) == json.dumps(orders, indent=2)
