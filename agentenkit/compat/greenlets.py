"""gevent and eventlet, which replace threads with greenlets. Neither is imported unless the host has done so."""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any


def patched_by() -> str:
    """The library that has replaced this process's threads, or an empty string."""
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("threading"):
        return "gevent"
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.is_monkey_patched("thread"):
        return "eventlet"
    return ""


def _original(module: str, name: str) -> Any:
    if patched_by() == "gevent":
        return sys.modules["gevent.monkey"].get_original(module, name)
    return getattr(sys.modules["eventlet.patcher"].original(module), name)


def _start_real_thread(target: Callable[[], object]) -> None:
    _original("_thread", "start_new_thread")(target, ())


def start_loop_on_real_thread() -> asyncio.AbstractEventLoop:
    made: SimpleQueue[asyncio.AbstractEventLoop] = _original("queue", "SimpleQueue")()

    def run() -> None:
        # Made here, since a patched selector works only on the thread that made it.
        loop = asyncio.new_event_loop()
        loop.set_default_executor(RealThreads())
        made.put(loop)
        loop.run_forever()

    _start_real_thread(run)
    return made.get(timeout=30)


class RealThreads(ThreadPoolExecutor):
    """For an event loop's blocking calls. The threads never end, since each holds a hub that would not be closed."""

    def __init__(self, count: int = 4) -> None:
        super().__init__(count)
        self.jobs = _original("queue", "SimpleQueue")()
        for _ in range(count):
            _start_real_thread(self._work)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self.jobs.put((future, partial(function, *args, **kwargs)))
        return future

    def _work(self) -> None:
        while True:
            future, call = self.jobs.get()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)
