"""What the oldest supported Python needs of the source."""

import re
from pathlib import Path

import agentenkit

POSSESSIVE_GROUP = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+")


def test_no_pattern_repeats_a_group_possessively():
    """Before Python 3.11.5, as on Debian 12, `(?:ab)*+` matches wrongly. Write `(?>(?:ab)*)`, which means the same."""
    found = [
        f"{path}:{number}"
        for path in Path(agentenkit.__file__).parent.rglob("*.py")
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if POSSESSIVE_GROUP.search(line)
    ]
    assert not found
