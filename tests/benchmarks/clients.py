"""Our interfaces, spoken as their real clients speak them. `send` and `approve` give frames until the run rests."""

import asyncio
import html
import itertools
import json
import re
import secrets
import uuid
from contextlib import asynccontextmanager

import aiohttp

SETTLE_SECONDS = 0.05
RESTING = ("COMPLETED", "FAILED", "CANCELLED", "WAITING_FOR_INPUT")
EVENT = re.compile(r"data-event='([^']*STATE_CHANGE[^']*)'")
CURSOR = re.compile(r'"data" data-cursor="([^"]+)"')
CARD = re.compile(r'name="call" value="([^"]+)"><input type="hidden" name="seen" value="(\d+)"')


def rests(change):
    """Whether a change of state ends the wait for a thread's own run."""
    if change["state"] not in RESTING or "parentToolCallId" in change:
        return False
    if change["state"] in ("FAILED", "CANCELLED"):
        raise RuntimeError(f"the run ended with {change}")
    return True


async def checked(response):
    if response.status >= 400:
        raise RuntimeError(f"{response.url.path} answered {response.status}: {(await response.text())[:200]}")


class Client:
    """With no `thread`, the first message starts one."""

    def __init__(self, http, *, agent, thread=None, cursor="0"):
        self.http, self.agent = http, agent
        self.thread, self.cursor = thread, cursor

    async def open(self):
        pass

    async def close(self):
        pass


class Page(Client):
    """`{% agent_chat %}` with no list of threads."""

    socket = None

    @property
    def query(self):
        return {"agent": self.agent, "about": ""}

    async def open(self):
        self.new, self.thread = self.thread is None, str(self.thread or uuid.uuid4())
        query = self.query | {"thread": self.thread, "cursor": self.cursor, "language": "en"}
        self.socket = await self.http.ws_connect("/chat/agentenkit/live/", params=query)
        # People type after the socket has settled, and it sends nothing to say that it has.
        await asyncio.sleep(SETTLE_SECONDS)

    async def close(self):
        if self.socket:
            await self.socket.close()

    async def post(self, path, form):
        async with self.http.post(path, data=form, headers={"Agentenkit": "en", "HX-Request": "true"}) as response:
            await response.read()

    async def submit(self, text):
        fields = {"thread": self.thread, "clientMessageId": str(uuid.uuid4()), "editMessageId": "", "prompt": text}
        if self.new:
            fields |= {"new": "1", "agent": self.agent, "subject": ""}
        self.new = False
        fields["csrfmiddlewaretoken"] = self.http.headers["X-CSRFToken"]
        await self.post("/chat/send/", fields)

    async def frames(self):
        parts = ""
        async for message in self.socket:
            if message.data.startswith("?"):
                await self.socket.send_str(message.data)
            elif message.data.startswith("+"):
                parts += message.data[1:]
            else:
                frame, parts = parts + message.data, ""
                yield frame
        raise RuntimeError(f"the socket closed with {self.socket.close_code}")

    async def follow(self):
        async for frame in self.frames():
            yield frame
            if cursor := CURSOR.search(frame):
                self.cursor = cursor[1]
            if card := CARD.search(frame):
                self.card = card.groups()
            if any(rests(json.loads(html.unescape(event))) for event in EVENT.findall(frame)):
                return

    async def during(self, request):
        """A page paints while its form is still being answered."""

        async def post():
            try:
                await request
            except Exception:
                await self.socket.close()
                raise

        posting = asyncio.create_task(post())
        try:
            async for frame in self.follow():
                yield frame
        finally:
            await posting

    def send(self, text):
        return self.during(self.submit(text))

    def approve(self):
        call, seen = self.card
        return self.during(self.post("/chat/respond/", {"call": call, "seen": seen, "decision": "approve"}))


class PageWithList(Page):
    """The chat's own page, whose socket also keeps the list of threads up to date."""

    @property
    def query(self):
        return {"agent": self.agent, "threads": "1"}


class Json(Client):
    async def post(self, path, **body):
        async with self.http.post(f"/api/agent/{path}", json=body) as response:
            return await response.json()

    def message(self, text):
        return {"prompt": text} | ({"threadId": str(self.thread)} if self.thread else {"agent": self.agent})

    async def submit(self, text):
        self.thread = (await self.post("run", **self.message(text)))["threadId"]

    async def follow(self, request=None):
        while True:
            place = {"since": "0"} if self.cursor == "0" else {"cursor": self.cursor}
            request = request or self.http.get("/api/agent/stream", params={"threadId": self.thread, **place})
            async with request as response:
                async for line in response.content:
                    yield (frame := line.decode())
                    if frame.startswith("id: "):
                        self.cursor = frame[4:-1]
                    elif frame.startswith('data: {"type":"ACCEPTED"'):
                        self.thread = json.loads(frame[6:])["payload"]["threadId"]
                    elif frame.startswith('data: {"type":"INPUT_REQUIRED"'):
                        self.call = json.loads(frame[6:])["payload"]["toolCallId"]
                    elif frame.startswith('data: {"type":"STATE_CHANGE"') and rests(json.loads(frame[6:])["payload"]):
                        return
            request = None

    def send(self, text):
        headers = {"Accept": "text/event-stream"}
        return self.follow(self.http.post("/api/agent/run", json=self.message(text), headers=headers))

    async def approve(self):
        await self.post("respond", threadId=self.thread, toolCallId=self.call, approved=True)
        async for frame in self.follow():
            yield frame


class Agui(Client):
    async def run(self, **given):
        self.thread = self.thread or str(uuid.uuid4())
        body = {"threadId": self.thread, "runId": str(uuid.uuid4()), "messages": self.messages, **given}
        body |= {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
        async with self.http.post(f"/agui/{self.agent}/", json=body) as response:
            async for line in response.content:
                yield (frame := line.decode())
                if '"RUN_ERROR"' in frame:
                    raise RuntimeError(frame)
                if '"RUN_FINISHED"' in frame:
                    self.outcome = json.loads(frame[6:])["outcome"]

    def send(self, text):
        self.messages = [{"id": str(uuid.uuid4()), "role": "user", "content": text}]
        return self.run()

    def approve(self):
        answer = {"status": "resolved", "payload": {"approved": True}}
        return self.run(resume=[{"interruptId": each["id"], **answer} for each in self.outcome["interrupts"]])


class Mcp(Json):
    """It talks through `ask`. Its user approves over the JSON API, since nothing sent over MCP can."""

    async def call(self, name, **arguments):
        meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
        meta = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
        params = {"name": name, "arguments": arguments, "_meta": meta}
        headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": name}
        headers["Authorization"] = "Bearer " + re.match(r"sessionid=(\w+)", self.http.headers["Cookie"])[1]
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        async with self.http.post(f"/mcp/{self.agent}/", json=body, headers=headers) as response:
            self.result = (await response.json())["result"]
        if self.result.get("isError"):
            raise RuntimeError(self.result)
        if self.result["_meta"]["agentenkit/status"] == "working":
            return await self.call("check", id=self.result["_meta"]["agentenkit/id"])
        return self.result["content"][0]["text"]

    async def send(self, text):
        yield await self.call("ask", prompt=text)
        if (data := self.result["structuredContent"])["status"] == "waiting":
            async with self.http.get("/api/agent/history", params={"threadId": data["threadId"]}) as response:
                (self.card,) = (await response.json())["pendingInputs"]

    async def approve(self):
        data = self.result["structuredContent"]
        await self.post("respond", threadId=data["threadId"], toolCallId=self.card["toolCallId"], approved=True)
        yield await self.call("check", id=data["id"])


CLIENTS = {"page": Page, "list": PageWithList, "json": Json, "agui": Agui, "mcp": Mcp}
turns = itertools.count()


@asynccontextmanager
async def connect(kind, url, logins, *, agent="assistant", user=None, **place):
    """A client with connections of its own. `user` is a number; by default, the users take turns."""
    session = logins["sessions"][next(turns) % len(logins["sessions"]) if user is None else user]
    token = secrets.token_hex(16)
    headers = {"Cookie": f"sessionid={session}; csrftoken={token}", "X-CSRFToken": token, "Origin": url}
    options = {"raise_for_status": checked, "cookie_jar": aiohttp.DummyCookieJar(), "read_bufsize": 2**22}
    async with aiohttp.ClientSession(url, headers=headers, **options) as http:
        client = CLIENTS[kind](http, agent=agent, **place)
        try:
            await client.open()
            yield client
        finally:
            await client.close()


def adapter(kind, logins, agent="assistant"):
    """An `open_chat` for load.py."""

    @asynccontextmanager
    async def open_chat(url):
        async with connect(kind, url, logins, agent=agent) as client:
            yield client.send

    return open_chat
