# The seconds between calls, by the function's dotted path.
functions: dict[str, float] = {}


def periodic(path: str, *, seconds: float = 1) -> None:
    """Have every worker call that function on a thread of its own: each `seconds`, or at once if it returned True."""
    functions[path] = seconds
