"""All long streams are read together, just before the bus publishes what they said."""

import asyncio

from agentenkit.bus import until_tick
from agentenkit.utils.background import per_process

BEFORE_TICK = 0.005


class ReadBatcher:
    def __init__(self) -> None:
        self._sockets: list[asyncio.Transport] = []

    def add(self, socket: asyncio.Transport) -> None:
        socket.pause_reading()
        if not self._sockets:
            self._set_alarm()
        self._sockets.append(socket)

    def _set_alarm(self) -> None:
        call_later = asyncio.get_running_loop().call_later
        if (wait := until_tick()) > BEFORE_TICK:
            call_later(wait - BEFORE_TICK, self._wake)
        else:
            # This tick's words have just been read.
            call_later(2 * BEFORE_TICK, self._set_alarm)

    def _wake(self) -> None:
        sockets, self._sockets = self._sockets, []
        for socket in sockets:
            if not socket.is_closing():
                socket.resume_reading()


resting = per_process(ReadBatcher)
