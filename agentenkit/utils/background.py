"""What a process has once, such as the background event loop on which models stream and the bus publishes."""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """Make one value on first use, and a new one after a fork, which threads and sockets do not survive."""
    made: list[T] = []
    lock = threading.Lock()

    def get() -> T:
        if not made:
            with lock:
                if not made:
                    made.append(make())
        return made[0]

    def forget() -> None:
        nonlocal lock
        lock = threading.Lock()
        made.clear()

    os.register_at_fork(after_in_child=forget)
    return get


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=target, name=f"agentenkit-{name}", daemon=True)
    thread.start()
    return thread


@per_process
def event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    start_thread("loop", loop.run_forever)
    return loop


class Alarm(asyncio.Event):
    """An event that also sets itself, at the earliest time that was asked for."""

    _timer: asyncio.Handle | None = None
    # Not the timer's own `when()`, which uvloop's shortest timers lack.
    _at = math.inf

    def set_within(self, seconds: float) -> None:
        at = time.monotonic() + seconds
        if at < self._at - 0.001:
            self.cancel()
            self._at, self._timer = at, asyncio.get_running_loop().call_later(seconds, self._ring)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._at, self._timer = math.inf, None

    def _ring(self) -> None:
        self._at, self._timer = math.inf, None
        self.set()


def submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Run a coroutine on the loop, without the caller's context. Cancelling the future cancels it."""
    return Context().run(asyncio.run_coroutine_threadsafe, coroutine, event_loop())
