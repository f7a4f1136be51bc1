import re
from typing import NamedTuple

FORM = re.compile(r"([0-9]{1,18})(?: (\S{1,64}) ([0-9]{1,18}))?")


class Cursor(NamedTuple):
    """The last event that a client has, and how much of the answer that was streaming then."""

    seq: int
    stream: str = ""
    offset: int = 0

    def __str__(self) -> str:
        return f"{self.seq} {self.stream or '-'} {self.offset}"

    @classmethod
    def parse(cls, text: str | None) -> "Cursor | None":
        """None for a cursor that is missing or malformed, which a snapshot then replaces."""
        if match := FORM.fullmatch(text or ""):
            return cls(int(match[1]), "" if match[2] in (None, "-") else match[2], int(match[3] or 0))
        return None
