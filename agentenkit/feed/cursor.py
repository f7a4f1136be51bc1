import re
from typing import NamedTuple

from agentenkit.models import Thread

PATTERN = re.compile(r"([0-9]{1,18})(?: (?:-|(t[0-9a-f]{1,16})|(\S{1,64})) ([0-9]{1,18}))?")


class Cursor(NamedTuple):
    """The last event that a client has, and how much of the answer that was streaming then.

    A new thread may take a deleted one's id, and then its numbers repeat. So a cursor names the answer that streams,
    which belongs to one thread, or else has the thread's `stamp`.
    """

    seq: int
    stream: str = ""
    offset: int = 0
    stamp: str = ""

    def __str__(self) -> str:
        return f"{self.seq} {self.stream or self.stamp or '-'} {self.offset}"

    @classmethod
    def parse(cls, text: str | None) -> "Cursor | None":
        """None for a cursor that is missing or malformed, which a snapshot then replaces."""
        if match := PATTERN.fullmatch(text or ""):
            return cls(int(match[1]), match[3] or "", int(match[4] or 0), match[2] or "")
        return None


def stamp_of(thread: Thread) -> str:
    """Tells apart threads that have had the same id."""
    return f"t{round(thread.created_at.timestamp() * 1e6) % 2**40:x}"
