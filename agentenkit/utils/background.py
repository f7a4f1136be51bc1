"""Per-process singletons, and the background event loop on which models stream and the bus publishes."""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context
from typing import Any, TypeVar

from agentenkit.compat import greenlets

T = TypeVar("T")


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """Cache the result of `make`. A forked child calls it again, since threads and sockets do not survive a fork."""
    made: list[T] = []
    lock = threading.Lock()

    def get() -> T:
        if not made:
            with lock:
                if not made:
                    made.append(make())
        return made[0]

    def reset() -> None:
        nonlocal lock
        lock = threading.Lock()
        made.clear()

    os.register_at_fork(after_in_child=reset)
    return get


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=target, name=f"agentenkit-{name}", daemon=True)
    thread.start()
    return thread


@per_process
def event_loop() -> asyncio.AbstractEventLoop:
    if greenlets.patched_by():
        # All greenlets share one real thread, and Django refuses queries on a thread that runs an event loop.
        return greenlets.start_loop_on_real_thread()
    loop = asyncio.new_event_loop()
    start_thread("loop", loop.run_forever)
    return loop


class TimedEvent(asyncio.Event):
    """An event with a timer. It is set at the earliest time that any call of `set_within` asked for."""

    _timer: asyncio.Handle | None = None
    # The timer's deadline. Stored here, since uvloop's handles for very short delays have no `when()`.
    _at = math.inf

    def set_within(self, seconds: float) -> None:
        at = time.monotonic() + seconds
        if at < self._at - 0.001:
            self.cancel()
            self._at, self._timer = at, asyncio.get_running_loop().call_later(seconds, self._on_timer)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._at, self._timer = math.inf, None

    def _on_timer(self) -> None:
        self.cancel()
        self.set()


def submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Run a coroutine on the loop, without the caller's context. Cancelling the future cancels it."""
    if greenlets.patched_by() == "eventlet":
        coroutine.close()
        # Its locks do not wake a greenlet from another thread, so the caller would wait for ever.
        raise RuntimeError("agentenkit cannot call a model under eventlet. Use enqueue(), and a worker without it.")
    return Context().run(asyncio.run_coroutine_threadsafe, coroutine, event_loop())
