"""What the search's SQL has in common. The index is on the default database, which is PostgreSQL or SQLite."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import connection, transaction

KEYWORDS = "agentenkit_knowledge_keywords"
FULL_TEXT = "agentenkit_knowledge_fulltext"
VECTORS = "agentenkit_knowledge_vector"


def on_postgres() -> bool:
    return connection.vendor == "postgresql"


def run(sql: str, params: Sequence[Any] = ()) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, params)
        return cursor.fetchall() if cursor.description else []


def one_of(column: str, numbers: Iterable[int]) -> str:
    """For any number of integers, where parameters would be limited."""
    listed = json.dumps([int(number) for number in numbers])
    if on_postgres():
        return f"{column} = ANY('{{{listed[1:-1]}}}'::bigint[])"
    return f"{column} IN (SELECT value FROM json_each('{listed}'))"


def sample(index_id: int, size: int) -> str:
    """Selects the keywords of passages that are spread evenly over the index."""
    return f"SELECT * FROM {KEYWORDS} WHERE index_id = {index_id} ORDER BY draw LIMIT {size}"


def set_local(settings: dict[str, object]) -> None:
    run("; ".join(f"SET LOCAL {name} = '{value}'" for name, value in settings.items()))


@contextmanager
def reading() -> Iterator[None]:
    """Settings that are made inside it end with it, also within the host's transaction."""
    if not on_postgres():
        yield
        return
    with transaction.atomic():
        # Compiling a query, or starting workers for it, takes longer than a search.
        set_local({"jit": "off", "max_parallel_workers_per_gather": 0})
        yield
        transaction.set_rollback(True)


def insert(table: str, columns: dict[str, str], rows: Sequence[Sequence[Any]]) -> None:
    """`columns` has the PostgreSQL type that each is sent as."""
    into = f"{table} ({', '.join(columns)})"
    if on_postgres():
        with (
            connection.cursor() as cursor,
            connection.wrap_database_errors,
            cursor.copy(f"COPY {into} FROM STDIN (FORMAT BINARY)") as copy,
        ):
            copy.set_types(list(columns.values()))
            for row in rows:
                copy.write_row(row)
        return
    # Not `executemany`, since FTS5 writes to its index after each statement.
    marks, size = f"({', '.join(['%s'] * len(columns))})", 999 // len(columns)
    for start in range(0, len(rows), size):
        some = rows[start : start + size]
        run(f"INSERT INTO {into} VALUES {', '.join([marks] * len(some))}", [value for row in some for value in row])
