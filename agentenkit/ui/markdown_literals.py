"""Hides from the parser what a model means literally, but Markdown would take for syntax and drop.

Where a character could be either, it is shown. No rule adds or removes a line. Each first looks for one character, and
most patterns begin with one, since they run for every streamed word.
"""

import re

from agentenkit.ui import formulas
from agentenkit.ui.markdown_limits import DELIMITER_ROW
from agentenkit.ui.placeholders import LOOKALIKE, Piece, Placeholders

QUOTE_MARKS, INDENT = re.compile(r"[ \t>]*"), re.compile(r"[ \t]*")

# A character of a bare URL: no CJK, Arabic or typographic punctuation, no "**", and no CJK word after a Latin one.
URL_BODY = r"""(?>(?:www\.)?)(?>(?:
    [^\s<>:*w\u060c\u061b\u061f\u2014\u2018-\u201f\u2026\u3000-\ud7ff\uff00-\uffef]++ | w(?!ww\.) | :(?!//) | \*(?!\*)
    | (?<![A-Za-z])[\u3005\u3040-\u30fa\u30fc-\ud7ff]
)+)(?=[^\s>:w])"""
BARE_URL = re.compile(r"://(?<!\]\(https://)(?<!\]\(http://)(?<!<https://)(?<!<http://)" + URL_BODY, re.VERBOSE)
BARE_HOST = re.compile(r"www\.(?<!/www\.)(?<!\]\(www\.)" + URL_BODY, re.VERBOSE)

DEFINITION = re.compile(r"\[(?<![^\s>]\[)(?=([^][]{1,200})\]:(?:[ \t]*(https?://[!-~]{1,2000})(?!\S))?)")
CITATION = re.compile(r"\[(?<![^\d]\]\[)(?=\d+\](?!\())")
# As in handlers[name](event).
CALL = re.compile(r"\[(?<=[0-9A-Za-z_]\[)(?=[^][\n]*+\]\([^][()/.:#\n]*+\))")

WORD_WITH_BACKSLASH = re.compile(r"(?<!\S)[^\s\\]*+\\\S*")
PATH_OR_PATTERN = re.compile(r"\\[A-Za-z0-9]|\b[A-Za-z]:\\|¯\\")
# The second group is an escape that Markdown has a use for.
BACKSLASH = re.compile(r"\\\\|(\\[][*_`|#<>~$!&]|^\\[-+]|(?<=\d)\\[.)]$)|\\")

BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
ANGLE = re.compile(r"<(?<!\]\(<)(?<!\\<)(?=[0-9A-Za-z/!?])(?!https?://|mailto:|tel:)")
# As in ">= 5", ">50%" and Python's prompt.
COMPARISON = re.compile(r">(?<![^\s]>)(?:(?=[=0-9$])|>>(?= ))")
# A single tilde, or two between digits.
TILDE = re.compile(r"~(?:(?<![~\\]~)(?!~)|(?<=\d~)~(?=\d))")
# As in a crontab's line, which would be lists in lists.
SPACED_ASTERISKS = re.compile(r"\*(?<!\S\*)(?>(?: \*){1,4})(?= ++[^\s*])")
# A name such as __init__, a blank to fill in, or a face such as ^_^.
UNDERSCORES = re.compile(
    r"_(?<![_\\]_)(?:_[0-9A-Za-z]++(?>(?:_[0-9A-Za-z]++)*)__(?!_)"
    r"|__++(?=[^\n])|(?<=[^\n]_)__++|(?<=[-)}^>;]_)(?=[-/{^<;]))"
)

# Asterisks that are not plainly at the start or the end of a phrase.
UNCLEAR_ASTERISKS = re.compile(
    r"\*(?:(?<=[^\s*]\*)(?:(?<=\w\*)\*{0,2}+[^\s.,:;!?)]|(?<!\w\*)\*{0,2}+\S|(?<=/\*))|(?<![^\s]\*)[./])"
)
STAR_ARGUMENTS = re.compile(r"\*\*?(?=(?:kw)?args[,)])")
CODE_SPAN = r"(?<!`)(?P<ticks>`{1,3}+)(?!`)(?>(?:[^`\n]++|(?!(?P=ticks)(?!`))`++)+)(?P=ticks)(?!`)"
ASTERISKS = re.compile(rf"\\.|{CODE_SPAN}|(?P<run>\*+)|\n\n")
CODE_IN_ROW = re.compile(CODE_SPAN)
PIPE = re.compile(r"\|(?<!\\\|)")


def hide_literals(text: str, placeholders: Placeholders) -> tuple[str, str]:
    """The text for the parser, and the link definitions to put before it. Raises `TooCostly`."""
    if text.startswith("```") and text.find("`", 3) < 0:
        return text, ""
    hide, definitions, is_ascii = placeholders.hide, "", text.isascii()
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # A placeholder takes four bytes in UTF-16, which is quicker to find out than to search for one.
    if "&" in text or "%" in text or not (is_ascii or len(text.encode("utf-16-le", "replace")) == 2 * len(text)):
        text = LOOKALIKE.sub(hide, text)
    if "$" in text or "\\" in text:
        text = _hide_formulas(text, placeholders)
    if "[" in text:
        if "]:" in text:
            text, definitions = _show_definitions(text, placeholders)
        text = CALL.sub(hide, text)
    if "/" in text and "://" in text:
        text = BARE_URL.sub(lambda url: url[0] + placeholders.end_of_url(), text)
    if not is_ascii and "www." in text:
        text = BARE_HOST.sub(lambda url: url[0] + placeholders.end_of_url(), text)
    if "\\" in text:
        text = WORD_WITH_BACKSLASH.sub(lambda word: _hide_backslashes(word[0], placeholders), text)
    if "<" in text:
        text = ANGLE.sub(hide, BREAK.sub(lambda tag: placeholders.add(Piece(tag[0], is_break=True)), text))
    if ">" in text:
        text = COMPARISON.sub(hide, text)
    if "~" in text:
        text = TILDE.sub(hide, text)
    if "_" in text:
        text = UNDERSCORES.sub(hide, text)
    if "*" in text and "* * " in text:
        text = SPACED_ASTERISKS.sub(hide, text)
    if "*" in text and UNCLEAR_ASTERISKS.search(text):
        text = _hide_asterisks(STAR_ARGUMENTS.sub(hide, text), placeholders)
    if "|" in text:
        text = "\n\n".join(_hide_pipes(lines, placeholders) for lines in text.split("\n\n"))
    return text, definitions


def _hide_formulas(text: str, placeholders: Placeholders) -> str:
    """A placeholder for each line, after the indentation and quote marks that put the line in its block."""
    result, position = [], 0
    for start, end, tex, display, closed in formulas.find(text):
        if not closed:
            continue
        first, *rest = text[start:end].split("\n")
        quoted = rest and text[text.rfind("\n", 0, start) + 1 : start].lstrip().startswith(">")
        margin = QUOTE_MARKS if quoted else INDENT
        whole = re.sub(r"\n[ \t>]*", "\n", tex) if quoted else tex
        result += [text[position:start], placeholders.add(Piece(first, whole, display))]
        for line in rest:
            width = _end_of(margin, line)
            result += ["\n", line[:width], placeholders.add(Piece(line[width:], whole, display, first=False))]
        position = end
    return "".join(result) + text[position:]


def _end_of(margin: re.Pattern[str], line: str) -> int:
    return match.end() if (match := margin.match(line)) else 0


def _show_definitions(text: str, placeholders: Placeholders) -> tuple[str, str]:
    """Markdown shows no "[1]: address", but to a model that is a source or a footnote. The parser gets a copy."""
    links = [(label, url) for label, url in DEFINITION.findall(text) if url and re.fullmatch(r"\w[\w .-]*", label)]
    text = DEFINITION.sub(placeholders.hide, text)
    if links:
        text = CITATION.sub(placeholders.hide, text)
    return text, "".join(f"[{label}]: {url}\n\n" for label, url in links if re.fullmatch(r"[^()<\\]*", url))


def _hide_backslashes(word: str, placeholders: Placeholders) -> str:
    if PATH_OR_PATTERN.search(word):
        return re.sub(r"\\(?!\|)_?", placeholders.hide, word)
    return BACKSLASH.sub(lambda match: match[1] or placeholders.hide(match), word)


def _hide_asterisks(text: str, placeholders: Placeholders) -> str:
    """Keeps operators, wildcards and masked digits, and lets emphasis end in punctuation, as in "**Note:**text"."""
    # The lengths of the runs that have opened emphasis.
    opened: list[int] = []

    def replace(match: re.Match[str]) -> str:
        if not (run := match["run"]):
            if match[0] == "\n\n":
                opened.clear()
            return match[0]
        before, after = text[match.start() - 1 : match.start()].strip(), text[match.end() : match.end() + 1].strip()
        if not (before or after):
            return run
        if before and _can_close(before, run, after) and _close(opened, len(run)):
            return placeholders.literal("") + run if after and not before.isalnum() else run
        if after and _can_open(before, run, after):
            opened.append(len(run))
            return run + placeholders.literal("") if before and not after.isalnum() else run
        return placeholders.literal(run)

    return ASTERISKS.sub(replace, text)


def _can_close(before: str, run: str, after: str) -> bool:
    if before in "([" or before == "/" == after or after == "@":
        return False
    if run == "*":
        return not (before == "/" or after.isalnum() or after == "(")
    return not (_is_operand(before) and after.isdigit())


def _close(opened: list[int], length: int) -> bool:
    if opened and opened[-1] == length:
        opened.pop()
    elif opened and opened[-1] == 3 and length < 3:
        opened[-1] -= length
    elif length == 3 and sorted(opened[-2:]) == [1, 2]:
        del opened[-2:]
    else:
        # One bold phrase ends and the next begins.
        return length == 4 and opened[-1:] == [2]
    return True


def _can_open(before: str, run: str, after: str) -> bool:
    if len(run) > 3 or after in ")],@":
        return False
    if run == "*":
        return not (before.isalnum() or (before and before in ")]}/.%") or after in "./")
    return not (before == "/" == after or (_is_operand(before) and after.isascii()))


def _is_operand(character: str) -> bool:
    return character.isascii() and (character.isalnum() or character in (")", "]"))


def _hide_pipes(lines: str, placeholders: Placeholders) -> str:
    """Pipes in a table's code, and those after its last column, where Markdown would drop the rest of the row."""
    delimiter = next((row for row in DELIMITER_ROW.finditer(lines) if "|" in row[0] and "-" in row[0]), None)
    if not delimiter:
        return lines
    columns = delimiter[0].strip("\n> \t").strip("|").count("|") + 1
    rows = lines.split("\n")
    header = lines.count("\n", 0, delimiter.start())
    for at in range(header, len(rows)):
        row = rows[at]
        if (pipes := row.count("|")) == columns + 1 and row[0] == "|" == row[-1] and "\\" not in row:
            continue
        if pipes and "`" in row:
            row = CODE_IN_ROW.sub(lambda code: PIPE.sub(placeholders.hide, code[0]), row)
        if pipes >= columns and at > header + 1:
            start, end = _end_of(QUOTE_MARKS, row) + 1, len(row.rstrip()) - 1
            if extra := [pipe.start() for pipe in PIPE.finditer(row, start, end)][columns - 1 :]:
                row = row[: extra[0]] + PIPE.sub(placeholders.hide, row[extra[0] : end]) + row[end:]
        rows[at] = row
    return "\n".join(rows)
