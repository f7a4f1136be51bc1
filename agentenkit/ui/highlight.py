import re
import time
from collections.abc import Iterator
from functools import cache, lru_cache
from html import escape
from itertools import groupby
from typing import Any

from pygments import lexers
from pygments.token import Token

# Lexers are regular expressions, and some are slow on long or odd lines.
MAX_CHARS = 60_000
MAX_LINE = 500
# CPU time. It is checked between tokens, so a lexer is listed only if no single token is slow.
MAX_SECONDS = 0.3
# For all the blocks of one answer. Those that begin later stay plain.
MAX_TOTAL_SECONDS = 1
LANGUAGES = """
    bash sh shell zsh console csharp cs c# css diff django jinja docker dockerfile go golang graphql html http ini java
    javascript js json jsx kotlin lua markdown md nginx php powershell python python3 py r ruby rb
    rust rs scss sql swift toml tsx typescript ts xml yaml
"""
# Those for C and C++ take minutes over a run of blank lines, and Java's knows most of their words.
LEXERS = {name: name for name in LANGUAGES.split()} | {"yml": "yaml", "c": "java", "cpp": "java", "c++": "java"}
# Three lexers would let the code choose any other: for a function's body, a fenced block or a message's body.
LEXERS |= {"postgres": "sql", "postgresql": "sql"}
LEXER_OPTIONS = {"stripnl": False, "handlecodeblocks": False}
OTHER_BODY = re.compile(r"^content-type *:(?! *application/json *(?:;|$))", re.IGNORECASE | re.MULTILINE)

CLASSES = {
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Literal: "number",
    Token.String: "string",
    Token.Name.Attribute: "number",
    Token.Name.Builtin: "number",
    Token.Name.Class: "name",
    Token.Name.Decorator: "name",
    Token.Name.Function: "name",
    Token.Name.Tag: "name",
    Token.Generic.Inserted: "string",
    Token.Generic.Deleted: "keyword",
}


def highlight(code: str, language: str) -> str:
    """The code as HTML, in colour if the language is a common one."""
    if language not in LEXERS or len(code) > MAX_CHARS or max(map(len, code.split("\n"))) > MAX_LINE:
        return escape(code, quote=False)
    if language == "http" and OTHER_BODY.search(code):
        return escape(code, quote=False)
    return _highlight(code, language)


@lru_cache(maxsize=128)
def _highlight(code: str, language: str) -> str:
    html, shown = [], []
    try:
        for name, tokens in groupby(_tokens(code, language), lambda token: _class(token[0])):
            shown.append("".join(text for _kind, text in tokens))
            text = escape(shown[-1], quote=False)
            html.append(f'<span class="ak-{name}">{text}</span>' if name else text)
    except TimeoutError:
        return escape(code, quote=False)
    # Some lexers drop or change characters, such as a byte order mark.
    return "".join(html) if "".join(shown) == code else escape(code, quote=False)


def _tokens(code: str, language: str) -> Iterator[tuple[Any, str]]:
    lexer = _lexer(LEXERS[language])
    deadline = time.thread_time() + MAX_SECONDS
    for token in lexer.get_tokens(code):
        if time.thread_time() > deadline:
            raise TimeoutError
        yield token


@cache
def _lexer(language: str) -> Any:
    return lexers.get_lexer_by_name(language, **LEXER_OPTIONS)


@cache
def _class(kind: Any) -> str:
    return CLASSES.get(kind) or (_class(kind.parent) if kind.parent else "")
