from typing import NamedTuple


class Row(NamedTuple):
    measure: str
    result: str
    target: str = ""
    met: bool | None = None


def markdown(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def verdicts(rows):
    return markdown(Row._fields, [[*row[:3], {True: "yes", False: "**no**", None: ""}[row.met]] for row in rows])
