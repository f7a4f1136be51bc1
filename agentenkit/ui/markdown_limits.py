"""Finds the Markdown on which comrak's time, memory or output would grow faster than the text.

comrak cannot be interrupted, so its work is estimated from the text, and never too low.
"""

import re
from collections.abc import Iterator

# comrak fills short rows with empty cells. A table that spells out its cells has a character for each.
SPARE_CELLS = 1000
# It finds each cell's column by counting from the start of the row.
MAX_COLUMNS = 500
# comrak rescans a line for each of these, and for an address it keeps a copy of the rest of the line.
# The numbers are their relative costs.
LINK_SIGNS = {"@": 1.0, "&#": 1.0, "&commat;": 1.0, "www.": 1.0, ")": 0.1}
RESCANS_PER_CHAR, SPARE_RESCANS = 100, 16_000_000
# In shorter lines, the cost for each character is small.
LONG_LINE = 1000
# For whatever the estimates miss. comrak itself limits how often a reference repeats its URL.
HTML_PER_CHAR, SPARE_HTML = 30, 10_000
# A browser's time to parse a tag grows with the depth of the blocks around it. comrak limits only that of lists.
DEEP_QUOTE = "<blockquote>" * 30

DELIMITER_ROW = re.compile(r"\n[-|:> \t\v\f]+(?=\n|\Z)")


class TooCostly(Exception):
    """Rendering this text as Markdown would cost out of proportion to its length."""


def can_parse_tables(text: str) -> bool:
    if "|" not in text:
        return True
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    cells = 0
    # A table ends at an empty line at the latest, also inside a quote or a list.
    for lines in text.split("\n\n"):
        if "|" in lines and (rows := DELIMITER_ROW.findall(lines)):
            columns = max(row.count("|") if "-" in row else 0 for row in rows) + 1
            if columns > MAX_COLUMNS:
                return False
            cells += columns * lines.count("\n")
    return cells <= len(text) + SPARE_CELLS


def can_find_links(text: str) -> bool:
    """Whether addresses and URLs that have no brackets can be made links."""
    if len(text) ** 2 <= SPARE_RESCANS:
        return True
    # A search for one character is far quicker than a count.
    signs = [(sign, cost) for sign, cost in LINK_SIGNS.items() if sign[0] in text]
    rescans = sum(len(line) * line.count(sign) * cost for line in _long_lines(text) for sign, cost in signs)
    return rescans <= RESCANS_PER_CHAR * len(text) + SPARE_RESCANS


def _long_lines(text: str) -> Iterator[str]:
    """Skips short lines many at a time."""
    start = 0
    while len(text) - start > LONG_LINE:
        end = text.rfind("\n", start, start + LONG_LINE)
        if end < 0:
            end = found if (found := text.find("\n", start)) >= 0 else len(text)
            yield text[start:end]
        start = end + 1


def can_show(html: str, text: str) -> bool:
    """Whether comrak's HTML for a text is in proportion to it, and not nested too deeply."""
    return len(html) <= HTML_PER_CHAR * len(text) + SPARE_HTML and not (">" in text and DEEP_QUOTE in html)
