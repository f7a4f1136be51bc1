from functools import cache, lru_cache
from html import escape
from itertools import groupby
from typing import Any

from pygments import lexers
from pygments.token import Token

# Lexers are regular expressions, and some are slow on long or odd lines.
MAX_CHARS = 60_000
MAX_LINE = 500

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


@lru_cache(maxsize=128)
def highlight(code: str, language: str) -> str:
    """The code as HTML, in colour if the language is known."""
    if language not in _languages() or len(code) > MAX_CHARS or max(map(len, code.split("\n"))) > MAX_LINE:
        return escape(code, quote=False)
    html = []
    for name, tokens in groupby(_lexer(language).get_tokens(code), lambda token: _class(token[0])):
        text = escape("".join(text for _kind, text in tokens), quote=False)
        html.append(f'<span class="ak-{name}">{text}</span>' if name else text)
    return "".join(html)


@cache
def _languages() -> set[str]:
    # Asking Pygments for a name that it lacks makes it search all installed packages.
    return {alias for _name, aliases, *_rest in lexers.get_all_lexers(plugins=False) for alias in aliases}


@cache
def _lexer(language: str) -> Any:
    return lexers.get_lexer_by_name(language, stripnl=False)


@cache
def _class(kind: Any) -> str:
    return CLASSES.get(kind) or (_class(kind.parent) if kind.parent else "")
