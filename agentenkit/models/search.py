"""Finding words in a large table: by a full-text index on PostgreSQL, and by a scan elsewhere."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import Any

from django.db import connection
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.backends.ddl_references import Statement, Table
from django.db.models import BooleanField, Case, F, Func, Index, IntegerField, Model, Q, Value, When
from django.db.models.lookups import GreaterThan, IContains, IRegex

# "simple" favours no language. PostgreSQL refuses a vector past 1 MB, which would fail the row's insert.
INDEXED_CHARS = 50_000
WORDS = f"to_tsvector('simple'::regconfig, left(%(expressions)s, {INDEXED_CHARS}))"
MAX_WORDS = 10
# Markdown may put these anywhere in a word, as in "**un**paid".
MARKUP = "*_~`\\"


class WordIndex(Index):
    """A full-text index on one text field."""

    def create_sql(
        self, model: type[Model], schema_editor: BaseDatabaseSchemaEditor, using: str = "", **kwargs: Any
    ) -> Statement:
        quote = schema_editor.quote_name
        column = quote(self.fields[0])
        # Elsewhere the index stays empty, so that migrations can treat it like any other.
        body = f"({column}) WHERE 0 = 1"
        if schema_editor.connection.vendor == "postgresql":
            body = f"USING gin ({WORDS % {'expressions': column}})"
        table = Table(model._meta.db_table, quote)
        return Statement("CREATE INDEX %(name)s ON %(table)s %(body)s", name=quote(self.name), table=table, body=body)


def words_of(field: str) -> Func:
    """The PostgreSQL expression that `WordIndex` indexes."""
    return Func(F(field), template=WORDS)


def matches(field: str, query: Func) -> Q:
    return Q(Func(words_of(field), query, template="%(expressions)s", arg_joiner=" @@ ", output_field=BooleanField()))


def any_of(conditions: Iterable[Any]) -> Q:
    return reduce(or_, map(Q, conditions), Q())


def split_words(search: str) -> list[str]:
    """Without the punctuation around each, which Markdown may separate from its word. The longest is first."""
    typed = unicodedata.normalize("NFC", search).split()
    signs = "".join(char for char in set(search) if char in MARKUP or unicodedata.category(char).startswith("P"))
    words = [bare for word in typed if (bare := word.strip(signs))] or typed
    return sorted(dict.fromkeys(words), key=len, reverse=True)[:MAX_WORDS]


def _cases(text: str) -> list[str]:
    """SQLite knows the case of ASCII letters only, and so does PostgreSQL in the C locale."""
    return [text] if text.isascii() else sorted({text, text.lower(), text.capitalize(), text.upper()})


def _pattern(char: str) -> str:
    """The character in either case, composed or not, and as JSON escapes it."""
    forms = {unicodedata.normalize(form, case) for case in _cases(char) for form in ("NFC", "NFD")}
    forms |= {json.dumps(form)[1:-1] for form in forms}
    return re.escape(char) if len(forms) == 1 else f"(?:{'|'.join(map(re.escape, sorted(forms)))})"


def is_text(column: Any, text: str) -> Q:
    """As `iexact`, for the letters of every language."""
    return Q((f"{column}__iexact", text) if text.isascii() else IRegex(F(column), f"^{''.join(map(_pattern, text))}$"))


def has_word(columns: Sequence[Any], word: str, *, markdown: bool = False) -> Q:
    """A scan for rows in which one of the columns has the word, in any case, also as part of a longer word."""
    columns = [F(column) if isinstance(column, str) else column for column in columns]
    letters = [char for char in word if char not in MARKUP]
    if markdown and letters:
        pattern = f"[{re.escape(MARKUP)}]*".join(map(_pattern, letters))
    elif json.dumps(word)[1:-1] == word:
        return any_of(IContains(column, word) for column in columns)
    else:
        pattern = "".join(map(_pattern, word))
    return any_of(IRegex(column, pattern) for column in columns)


def has_words(columns: Sequence[Any], search: str) -> Q:
    return Q(*(has_word(columns, word) for word in split_words(search)))


def word_filters(field: str, words: Sequence[str]) -> list[Q]:
    """Together they find the rows whose Markdown has all the words. Joined by OR, they could not use the index."""
    scan = Q(*(has_word([field], word, markdown=True) for word in words))
    if connection.vendor != "postgresql":
        return [scan]
    # The size in bytes is known without reading the text.
    is_long = GreaterThan(Func(F(field), function="octet_length", output_field=IntegerField()), INDEXED_CHARS)
    query = Func(*map(_any_case, words), template="(%(expressions)s)", arg_joiner=" && ")
    # With AND, PostgreSQL would scan each text before it looks at the size.
    return [matches(field, query), Q(Case(When(is_long, then=scan), default=False, output_field=BooleanField()))]


def _any_case(word: str) -> Func:
    # PostgreSQL reads the start of "~~struck~~" as a path, and keeps a tilde in the word.
    forms = [prefix + case for case in _cases(word) for prefix in ("", "~")]
    queries = (Func(Value(form), template="plainto_tsquery('simple'::regconfig, %(expressions)s)") for form in forms)
    return Func(*queries, template="(%(expressions)s)", arg_joiner=" || ")
