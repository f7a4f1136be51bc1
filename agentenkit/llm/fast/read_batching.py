"""Reads all long streams together, just before the bus publishes their text.

Waking the event loop for each word would cost more than everything else that is done with the word.
"""

import asyncio

from agentenkit.bus import until_tick
from agentenkit.utils.background import per_process

BEFORE_TICK = 0.005


class ReadBatcher:
    def __init__(self) -> None:
        self._sockets: list[asyncio.Transport] = []

    def pause_until_tick(self, socket: asyncio.Transport) -> None:
        socket.pause_reading()
        if not self._sockets:
            self._set_timer()
        self._sockets.append(socket)

    def _set_timer(self) -> None:
        call_later = asyncio.get_running_loop().call_later
        if (wait := until_tick()) > BEFORE_TICK:
            call_later(wait - BEFORE_TICK, self._resume)
        else:
            # The sockets have just been read for this tick, so wait for the next.
            call_later(2 * BEFORE_TICK, self._set_timer)

    def _resume(self) -> None:
        sockets, self._sockets = self._sockets, []
        for socket in sockets:
            if not socket.is_closing():
                socket.resume_reading()


read_batcher = per_process(ReadBatcher)
