"""What chat models write reaches the reader: no visible character is lost or changed."""

import random
import re
import subprocess
import sys
from html import escape, unescape

import pytest

from agentenkit.ui import markdown, mathml, placeholders
from agentenkit.ui.incremental_markdown import IncrementalMarkdown
from tests.ui.test_bounded_rendering import tags
from tests.ui.test_markdown import stream, without_colours

LITERAL = r"""
3~5 days, or 7~10
~5 kg (~$3), ~/a and ~/b
好的~谢谢~
3~~5 days or 7~~10
* * * * * run.sh
$5 and $12
$5-$10, US$ 680 or R$ 10
25$ or 30$
$5/month, 10$ later
价格$5，运费$3，共8$。
$HOME/$USER and ${a}${b}
rated $$ and not $$$
cheap is $$ or $$ at most
2*3*4
5! = 5*4*3*2*1
a*b + c*d
(a+b)*(c+d)*(e)
x**2 + y**2
长*宽*高
138****1234 and 139****5678
j***@example.org1 or k***@example.org1
COUNT(*), MAX(*)
src/**/*.ts and lib/**/*.js
/* one */ x /* two */
f(*args, **kwargs) in 3
*.py or dir/*
snake_case_name
__init__ and __name__
pkg/__init__.py
______为百病之长，其性______、______
x^_^ and ^_^
¯\_(ツ)_/¯
C:\Users\_me\.config\(old)\#1
C:\*.txt and D:\*.doc
\\server\share\$x
C:\Program Files\.cache\
\d+\.\d+
'\' and "\\"
List<T> and Map<K, List<V>>
<T>
<div>
<!-- note -->
<std::vector> and <xs:element>
Ann <ann@example.com>
the <br> tag
a < b > c
>= 5
>50%
>>> print(1)
AT&T, a&b=c &unknown;
handlers[name](event)
a[1][2]
[Note]: important
[^1]: Ibid.
[7]: https://example.com/a
https://example.com/~a/b_c_d/~e
https://example.com/a。然后
مرحبا (عالم) 3~5، 7~10؟
שלום 2*3*4
می‌خواهم 👩‍💻 1️⃣
""".strip().split("\n")
LITERAL += ["\U00034000 ~ \U00034001", "&#x34000; ~"]
FORMULAS = [
    r"$$p*q*r$$",
    r"\(a_1 + b_1\)",
    r"\[x^2\]",
    r"$x_i$",
    r"$|x| < 1$",
    r"$\$0.60$",
    r"$2 \times 3$",
    r"$ a^2 $",
]


def shown(html):
    """The text, with each formula as its TeX."""
    html = re.sub(r"<math.*?<annotation[^>]*>(.*?)</annotation>", r"\1", without_colours(html), flags=re.DOTALL)
    html = re.sub(r"<button.*?</button>", "", html)
    return unescape(re.sub(r"<[^>]*>", "", html))


def letters(text):
    return "".join(text.split())


@pytest.mark.parametrize("text", LITERAL)
def test_text_that_only_looks_like_markdown_is_shown_as_written(text):
    for source in [text, f"`` {text} ``", f"```\n{text}\n```", f"    {text}"]:
        html = markdown.render(source)
        assert shown(html).strip() == text
        assert not re.search("<(em|strong|del|math|blockquote)", html)


@pytest.mark.parametrize(
    ("text", "html"),
    [
        (
            "~~old~~ *a* _b_ **c** __d e__",
            "<del>old</del> <em>a</em> <em>b</em> <strong>c</strong> <strong>d e</strong>",
        ),
        ("这是**“重点”**内容", "这是<strong>“重点”</strong>内容"),
        ("**注意。**这是API**密钥**。", "<strong>注意。</strong>这是API<strong>密钥</strong>。"),
        ("**50%(예시)**입니다", "<strong>50%(예시)</strong>입니다"),
        ("و**نص:**هنا", "و<strong>نص:</strong>هنا"),
        ("**Note:**text", "<strong>Note:</strong>text"),
        ("**A**pple (**b**) ~**$5**", "<strong>A</strong>pple (<strong>b</strong>) ~<strong>$5</strong>"),
        ("**2*3*4** and *a*", "<strong>2*3*4</strong> and <em>a</em>"),
        ("***a** b* 2*3 **c *d***", "<em><strong>a</strong> b</em> 2*3 <strong>c <em>d</em></strong>"),
        ("**`a*b`**s", "<strong><code>a*b</code></strong>s"),
        (r"\*a\* snake\_case \$5 \[1\] \<b>", "*a* snake_case $5 [1] &lt;b&gt;"),
        ("&copy; &lt;T&gt; &#8364;", "© &lt;T&gt; €"),
        ("<T>\nis **any** type", "&lt;T&gt;<br />is <strong>any</strong> type"),
    ],
)
def test_what_is_meant_as_markdown_still_is(text, html):
    assert markdown.render(text).replace("\n", "") == f"<p>{html}</p>"


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("见https://example.com/a。然后", "https://example.com/a"),
        ("「https://example.com」を", "https://example.com"),
        ("访问https://example.com获取", "https://example.com"),
        ("(https://example.com/a。好)", "https://example.com/a"),
        ("见 www.example.com。好", "http://www.example.com"),
        ("https://www.example.com/a، ثم", "https://www.example.com/a"),
        ("**https://example.com**的", "https://example.com"),
        ("https://example.com/wiki/北京。", "https://example.com/wiki/%E5%8C%97%E4%BA%AC"),
        ("[a](https://example.com/~a/__init__/2*3*4。)", "https://example.com/~a/__init__/2*3*4%E3%80%82"),
        ("[~](https://example.com/%F0%B4%80%80)", "https://example.com/%F0%B4%80%80"),
        ("<https://example.com/a>", "https://example.com/a"),
        ("Ann <ann@example.com>", "mailto:ann@example.com"),
        ("See [the docs][1].\n\n[1]: https://example.com/a", "https://example.com/a"),
    ],
)
def test_a_link_ends_where_its_address_does(text, url):
    html = markdown.render(text)
    assert tags(html, "a")[0]["href"] == url
    assert not re.search(placeholders.ANY, html)


def test_citations_footnotes_and_their_sources_all_show():
    text = "A fact[1][2], and more[^a].\n\n[1]: https://example.com/a\n[2]: https://example.com/b\n[^a]: Ibid."
    assert letters(shown(markdown.render(text))) == letters(text)


def test_the_rest_of_a_fence_line_and_the_title_of_a_link_are_kept():
    assert "py title=a.py" in shown(markdown.render("```py title=a.py\nx\n```"))
    assert tags(markdown.render('[a](/b "2~3")'), "a")[0]["title"] == "2~3"


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        ("| a<br>b<BR/>c | `<br>` |", ["a<br>b<br>c", "<code>&lt;br&gt;</code>"]),
        ("| <br> | a break<br> |", ["&lt;br&gt;", "a break<br>"]),
        ("| a | b | c | d |", ["a", "b | c | d"]),
        ("a | b | c", ["a", "b | c"]),
        ("| `a | b` | `c \\| d` |", ["<code>a | b</code>", "<code>c | d</code>"]),
        ("| `a || b` |", ["<code>a || b</code>", ""]),
        ("| $5 | 6$ |", ["$5", "6$"]),
        ("|$$|$$$|", ["$$", "$$$"]),
        ("| $$ a | $$ b |", ["$$ a", "$$ b"]),
    ],
)
def test_a_table_keeps_all_of_a_row(row, cells):
    assert re.findall("<td>(.*?)</td>", markdown.render(f"| x | y |\n|---|---|\n{row}")) == cells


def numbers(html):
    found, counters = [], []
    for closing, name, given in re.findall(r'<(/?)(ol|li)(?: (?:start|value)="(\d+)")?', html):
        if name == "ol":
            counters = counters[:-1] if closing else [*counters, int(given or 1) - 1]
        elif not closing:
            counters[-1] = int(given) if given else counters[-1] + 1
            found.append(counters[-1])
    return found


@pytest.mark.parametrize("written", [[2, 5, 9], [1, 2, 1, 2], [3, 2, 1], [1, 2, 2, 4], [1990, 2024], [1, 2, 3, 7] * 30])
def test_a_list_shows_the_numbers_that_were_written(written):
    text = "".join(f"{number}. an item, é\n" for number in written)
    *_, (streamed, _patches) = stream(text, 7)
    assert numbers(markdown.render(text)) == numbers(streamed) == written


def test_nested_lists_keep_their_numbers_and_a_list_of_ones_counts_up():
    assert numbers(markdown.render("1. a\n   1. b\n   3. c\n4. d")) == [1, 1, 3, 4]
    assert numbers(markdown.render("1. a\n1. b\n1. c")) == [1, 2, 3]
    assert "ak-parens" in markdown.render("1) a\n2) b")


BLOCKS = [
    "$$\na\n- b\n+ c\n\n= d_1 * e_1\n$$",
    "\\[\n\\begin{aligned}\na &= b \\\\[2pt]\n    &= c\n\\end{aligned}\n\\]",
    "\\begin{align}\na &= b \\\\\nc &= d\n\\end{align}",
    "$$\n" + "a_1 * b + \n" * 80 + "c\n$$",
]


@pytest.mark.parametrize("margin", ["", "> ", "   "])
@pytest.mark.parametrize("formula", [*FORMULAS, *BLOCKS], ids=lambda formula: formula[:20])
def test_a_formula_is_typeset_but_not_in_code(formula, margin):
    def indented(text):
        return "1. So\n" * (margin == "   ") + "".join(f"{margin}{line}\n" for line in text.split("\n"))

    text = indented(formula) + "\nThe very last paragraph."
    html = markdown.render(text)
    assert len(tags(html, "math")) == 1
    assert not re.search(r" style=|<em>|<ul>|<p></p>|</span><br|&gt;", html)
    *_, (streamed, _patches) = stream(text, 5)
    assert without_colours(streamed) == html
    assert formula in shown(markdown.render(indented(f"```\n{formula}\n```")))


@pytest.mark.parametrize(
    "source",
    [
        r"$$\unknown{a*b*c} <b>_d_$$",
        r"\(\frac{a\)",
        r"$$\href{https://example.com}{a}$$",
        r"$$\eqref{a}$$",
        r"$$\newcommand{\a}{\a\a}\a$$",
        "$$" + "x^{" * 200 + "}" * 200 + "$$",
        "$$" + "{" * 20_000 + "x_1" + "}" * 20_000 + "$$",
    ],
    ids=lambda source: source[:20],
)
def test_a_formula_that_cannot_be_typeset_shows_its_source(source):
    assert markdown.render(source) == f"<p>{escape(source)}</p>"


def test_an_answer_has_one_budget_for_all_its_formulas(monkeypatch):
    monkeypatch.setattr(placeholders, "MAX_MATH_SECONDS", -1)
    assert markdown.render("$$p*q*r$$") == "<p>$$p*q*r$$</p>"


def test_a_formula_keeps_what_follows_a_percent_sign_and_gets_no_number_of_its_own():
    assert "<mn>3</mn>" in mathml.typeset("50% + 3", display=False)
    assert "(1)" not in mathml.typeset(r"\begin{equation}x\end{equation}", display=True)
    assert "(7)" in mathml.typeset(r"x \tag{7}", display=True)


@pytest.mark.parametrize(
    ("tex", "text"),
    [
        (r"a \implies b \iff c, \ldots", "a⟹b⟺c,..."),
        (r"a \bmod 5 \pmod{7}", "amod5(mod7)"),
        (r"\textbf{Total} \textit{a} \texttt{b} \textrm{c} \mbox{d} \textcolor{red}{e}", "Totalabcde"),
        (r"\text{unit_price, R&D, #1, a\_b, $5}", "unit_price,R&D,#1,a_b,$5"),
        (r"\begin{split} a &= b \label{x} \\[2pt] &= c \\ [1, 2] \end{split}", "a=b=c[1,2]"),
        (r"f(x) \left(\sqrt[3]{y}\right) \text{(a)} \{" * 6, "f(x)(y3)(a){" * 6),
        (r"\sum_{\substack{i \\ j}}", "∑ij"),
    ],
)
def test_common_commands_are_typeset(tex, text):
    html = mathml.typeset(tex, display=True)
    assert unescape(re.sub(r"<annotation.*|<[^>]*>|\s", "", html)) == text


def test_no_formula_overflows_a_small_stack_or_takes_for_ever():
    program = r"""
import threading
from agentenkit.ui.mathml import typeset
typeset("x", display=True)
threading.stack_size(128 * 1024)
for part in r"{ \hat x^{ \sqrt{ \pmod{ \dots ( [a {(} \langle ⌜ \{ (x^) \bigl| \let\a\sqrt[".split():
    for count in [*range(1, 40), 1990 // len(part)]:
        thread = threading.Thread(target=typeset, args=[part * count + " x"], kwargs={"display": True})
        thread.start()
        thread.join()
assert threading.stack_size() == 128 * 1024
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False, timeout=30)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_only_listed_mathml_passes():
    given = '<math><mi id="a" onclick="b" style="color:red" width="999em">&lt;</mi></math>'
    assert mathml.Sanitizer().clean(given) == "<mi>&lt;</mi>"
    for content in ["<script></script>", "<mi>", "</mrow>"]:
        with pytest.raises(ValueError, match=r"script|mi|mrow"):
            mathml.Sanitizer().clean(f"<math>{content}</math>")


# In a table "<br>" is a line break.
MIXABLE = [text for text in LITERAL if "<br>" not in text]


def answer(chance):
    """Markdown, and the text that it should show."""

    def phrase():
        text = chance.choice(MIXABLE)
        formula = chance.choice(FORMULAS)
        tex = re.sub(r"^(?:\$\$?|\\[(\[])|(?:\$\$?|\\[)\]])$", "", formula)
        marked = [(f"{sign}so {text} too{sign}", f"so {text} too") for sign in ("**", "`", "~~") if "**" not in text]
        return chance.choice([(text, text)] * 4 + [(formula, tex), *marked])

    def line():
        sources, texts = zip(*(phrase() for _ in range(chance.randint(1, 4))), strict=True)
        return "Now " + " and then ".join(sources) + " end", "Now " + " and then ".join(texts) + " end"

    source = text = ""
    for _ in range(chance.randint(1, 5)):
        form = chance.choice(["@\n@", "## @", "- @\n- @", "3. @\n7. @", "> @\n> @", "| @ | @ |\n|-|-|\n| @ | @ |"])
        for piece in form.split("@")[:-1]:
            written, meant = line()
            source, text = source + piece + written, text + meant
        source += form.rpartition("@")[2] + "\n\n"
    return source + "The very last paragraph.", text + "The very last paragraph."


@pytest.mark.parametrize("seed", range(4))
def test_no_mix_of_these_loses_a_character_whole_or_streamed(seed):
    chance = random.Random(seed)
    for number in range(25):
        source, text = answer(chance)
        assert letters(shown(markdown.render(source))) == letters(text), source
        if number % 5 == 0:
            *_, (streamed, _patches) = stream(source, chance.randint(3, 40))
            assert letters(shown(streamed)) == letters(text), source


@pytest.mark.parametrize("size", [1, 7])
def test_words_that_are_added_without_parsing_look_as_if_they_were_parsed(size, monkeypatch):
    text = (
        answer(random.Random(size))[0]
        + " See www.example.com, or ann@example.com. " * 3
        + "And so on, and on. " * 40
        + "\n\n- An item, **in bold**"
    )
    quick = [without_colours(html) for html, _patches in stream(text, size)]
    monkeypatch.setattr(IncrementalMarkdown, "_add_words", lambda *arguments: None)
    assert quick == [without_colours(html) for html, _patches in stream(text, size)]
