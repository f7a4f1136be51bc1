import time

import pytest


def eventually(condition, *, timeout=30, interval=0.05):
    """Call `condition` until it returns something true, and return that. A failed `assert` in it means "not yet"."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := condition():
                return result
            last = f"returned {result!r}"
        except AssertionError as error:
            last = f"raised {error}"
        if time.monotonic() > deadline:
            pytest.fail(f"After {timeout} s, the condition still {last}")
        time.sleep(interval)
