"""A provider on loopback that sends exactly the bytes it is told to, and the means to ask it."""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agentenkit import llm, parts
from agentenkit.conf import ModelConfig
from agentenkit.llm.types import Request, Turn
from agentenkit.utils import background

KEY = "sk-the-tenants-key"


@dataclass
class Answer:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    # "end" the body properly, "drop" the connection after it, "hang" after it, or stay "silent" from the start.
    then: str = "end"
    # Seconds between events.
    gap: float = 0


@dataclass
class Received:
    path: str
    headers: dict
    body: dict | None
    port: int
    closed: threading.Event = field(default_factory=threading.Event)


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers}
        received = Received(self.path, headers, json.loads(body) if body else None, self.client_address[1])
        self.server.received.append(received)
        answer = self.server.answer
        if answer.then != "silent":
            self.send_response(answer.status)
            kind = "text/event-stream" if answer.status == 200 else "application/json"
            for name, value in {"Content-Type": kind, "Transfer-Encoding": "chunked", **answer.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            *early, last = re.findall(rb"(?s).+?\n\n", answer.body) if answer.gap else [answer.body]
            for event in early:
                self.wfile.write(chunk(event))
                time.sleep(answer.gap)
            self.wfile.write(chunk(last) + (b"0\r\n\r\n" if answer.then == "end" else b""))
        self.close_connection = answer.then != "end"
        if answer.then in ("hang", "silent"):
            try:
                self.rfile.read(1)
            finally:
                received.closed.set()

    def do_GET(self):
        self.do_POST()

    def log_message(self, *args):
        pass


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = Answer()
        self.received = []

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""

    def request(self, name, turns=None, *, config=None, instructions="Be brief.", **fields):
        model = ModelConfig.model_validate({"MODEL": name, "BASE_URL": self.url, "API_KEY": KEY, **(config or {})})
        return Request(model, instructions, turns or [Turn("user", [parts.Text("Hello")])], **fields)

    def ask(self, name, answer, turns=None, **fields):
        self.answer = Answer(answer) if isinstance(answer, bytes) else answer
        return complete(self.request(name, turns, **fields))

    @property
    def sent(self):
        """The last request's body, as text."""
        return json.dumps(self.received[-1].body)


def complete(request):
    """The reply, once it is known to be what the listener heard."""
    heard = {"text": [], "reasoning": []}
    reply = background.submit(llm.complete(request, lambda kind, text: heard[kind].append(text))).result(60)
    assert "".join(heard["text"]) == parts.text_of(reply.parts), (heard, reply)
    assert "".join(heard["reasoning"]) == parts.reasoning_of(reply.parts), (heard, reply)
    return reply


def stored(reply):
    """The reply as a turn that has been to the database and back."""
    return Turn("assistant", parts.load(json.loads(json.dumps(parts.dump(reply.parts)))), reply.provider)
