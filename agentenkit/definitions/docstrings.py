"""Splits a docstring into a tool's description and the notes on its parameters, and loses none of its text.

The libraries for this drop the sections that they do not know, and any text after the parameters.
"""

import re
from collections.abc import Collection
from textwrap import dedent

HEADING = re.compile(r"\s*(?:#+ |\*\*)?(?:keyword |other )?(?:args|arguments|param(?:eter)?s)[:*]*\s*", re.IGNORECASE)
SECTION = re.compile(r"\s*[A-Z]\w+:\s*")
UNDERLINE = re.compile(r"\s*(?:-{3,}|={3,})\s*")
# Sphinx's and Epydoc's, which need no heading.
FIELD = re.compile(
    r"\s*[:@](?:param|parameter|arg|argument|keyword)\s+(?:(?P<type>[^:]+)\s)?(?P<name>\w+):(?P<text>.*)"
)
TYPE_FIELD = re.compile(r"\s*[:@]type\s+(?P<name>\w+):(?P<type>.*)(?P<text>)")
GOOGLE = re.compile(r"\s*(?:[-*] )?[`*]*(?P<name>\w+)[`*]*\s*(?:\((?P<type>.*?)\))?\s*(?::|--? )(?P<text>.*)")
NUMPY = re.compile(r"\s*(?P<name>\w+(?:, \w+)*)\s*(?::(?P<type>.*))?(?P<text>)")
# It says nothing that the schema does not.
PLAIN_TYPE = re.compile(r"(?:[\w.]+(?:\[.*\])?(?: (?:or|of|\|) )?)??(?:(?:, )?optional)?")


def split(docstring: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """Take out the entries for `names`. Everything else stays in the description, as it was written."""
    lines, at = docstring.splitlines(), 0
    kept: list[str] = []
    notes: dict[str, str] = {}
    # The style of the list of parameters that we are in, and its heading, which is dropped if all of its entries are.
    style: re.Pattern[str] | None = None
    heading: list[str] = []
    indent: int | None = None
    has_moved = False
    while at < len(lines):
        line, is_underlined = lines[at], bool(UNDERLINE.fullmatch("".join(lines[at + 1 : at + 2])))
        if HEADING.fullmatch(line):
            style, heading, indent = NUMPY if is_underlined else GOOGLE, lines[at : at + 1 + is_underlined], None
            at += len(heading)
            has_moved = False
            continue
        if style and line.strip():
            indent = _indent(line) if indent is None else indent
            is_section = is_underlined or (SECTION.fullmatch(line) and line.strip(" :") not in names)
            if is_section or _indent(line) < indent or not style.fullmatch(line):
                style, heading = None, [] if has_moved else heading
        entry = FIELD.fullmatch(line) or TYPE_FIELD.fullmatch(line) or (style and style.fullmatch(line))
        end = _end_of_entry(lines, at) if entry else at + 1
        if entry and all(name in names for name in entry["name"].split(", ")):
            has_moved = True
            for name in entry["name"].split(", "):
                notes[name] = f"{notes.get(name, '')} {_note(entry, lines[at + 1 : end])}".strip()
        elif line.strip():
            kept += [*heading, *lines[at:end]]
            heading = []
        elif heading and not has_moved:
            heading.append("")
        elif kept and kept[-1]:
            kept.append("")
        at = end
    return "\n".join(kept if has_moved else kept + heading).strip(), notes


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _end_of_entry(lines: list[str], start: int) -> int:
    end = start + 1
    for at in range(end, len(lines)):
        if lines[at].strip():
            if _indent(lines[at]) <= _indent(lines[start]):
                break
            end = at + 1
    return end


def _note(entry: re.Match[str], more: list[str]) -> str:
    text = "\n".join([entry["text"].strip(), dedent("\n".join(more))]).strip()
    kind = (entry["type"] or "").strip()
    return (
        text
        if not kind or (PLAIN_TYPE.fullmatch(kind) and (text or entry.re is TYPE_FIELD))
        else f"{text} ({kind})".strip()
    )
