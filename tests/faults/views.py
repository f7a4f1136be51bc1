"""A client's copy of a thread, built from the event stream alone."""

import json
import threading
import time

import requests

from agentenkit import feed
from agentenkit.api import serializers
from agentenkit.api.renderer import ThreadRenderer
from agentenkit.models.run import ACTIVE


def entries_in(history):
    return [*history["entries"], *(entry for child in history["subagents"] for entry in child["entries"])]


def shown(entry):
    return entry["parts"] if entry["kind"] == "tool" else entry["text"]


class View:
    def __init__(self):
        self.entries, self.pending, self.queued, self.state, self.cursor = {}, [], [], None, None

    def read(self, line):
        """Take in a line of the stream."""
        if line.startswith("id: "):
            self.next_cursor = line[4:]
        elif line.startswith("data: "):
            event = json.loads(line[6:])
            self.apply(event["type"], event["payload"])
            self.cursor = self.next_cursor

    def apply(self, type, payload):
        if type == "SNAPSHOT":
            self.entries = {entry["id"]: shown(entry) for entry in entries_in(payload)}
        if type in ("SNAPSHOT", "STATUS"):
            self.state, self.pending = payload["thread"]["state"], payload["pendingInputs"]
            self.queued = payload["queuedMessages"]
        elif type.endswith("_DELTA"):
            known, at = self.entries.get(payload["entryId"], ""), payload["offset"]
            # Only a subagent's text may come again, after a reconnection.
            assert at == len(known) or (type == "SUBAGENT_DELTA" and at < len(known)), "Words were lost or doubled"
            self.entries[payload["entryId"]] = known[:at] + payload["text"] + known[at + len(payload["text"]) :]
        elif "entry" in payload:
            self.entries[payload["entry"]["id"]] = shown(payload["entry"])
        else:
            for entry in payload.get("entries", []):
                if type == "MESSAGE_APPENDED" and entry["role"] == "assistant":
                    assert self.entries.get(entry["id"], "") == entry["text"], "The streamed text is not the stored"
                self.entries[entry["id"]] = shown(entry)

    @property
    def ended(self):
        return self.state is not None and self.state not in ACTIVE

    def check_equals(self, history):
        assert self.entries == {entry["id"]: shown(entry) for entry in entries_in(history)}
        root = [entry["id"] for entry in history["entries"]]
        assert [key for key in self.entries if key in root] == root, "The order differs"
        assert (self.state, self.pending) == (history["thread"]["state"], history["pendingInputs"])
        assert self.queued == history["queuedMessages"]

    def follow(self, http, thread_id, going_on):
        """Read a site's stream while `going_on()`, and reconnect as a browser does."""
        while going_on():
            options = {"params": {"threadId": thread_id}, "headers": {"Last-Event-ID": self.cursor}, "stream": True}
            try:
                with http.get("/api/agent/stream", **options) as response:
                    response.raise_for_status()
                    for line in response.iter_lines(None):
                        self.read(line.decode())
                        if not going_on():
                            return
            except requests.RequestException:
                time.sleep(0.2)


class Tab(View):
    """Follows a thread in this process, and reads only when told to."""

    def __init__(self, user, thread_id):
        super().__init__()
        self.user, self.thread_id = user, thread_id
        self.connect()

    def connect(self):
        self.follower = feed.Follower(self.user, self.thread_id, feed.Cursor.parse(self.cursor))
        self.events = ThreadRenderer(self.follower.cursor, "")

    def lines(self, pieces=()):
        updates = self.follower.catch_up()
        for piece in pieces:
            updates += self.follower.add_piece(piece)
        return self.events.render(updates).splitlines()

    def catch_up(self, pieces=()):
        for line in self.lines(pieces):
            self.read(line)

    def check_is_current(self):
        self.check_equals(serializers.history(feed.snapshot(self.user, self.thread_id), ""))


class Watcher(View):
    """Follows a thread in the background until its run ends."""

    def __init__(self, http, thread_id):
        super().__init__()
        self.error, self.closed = None, False
        threading.Thread(target=self._watch, args=(http, thread_id), daemon=True).start()

    def _watch(self, http, thread_id):
        try:
            self.follow(http, thread_id, lambda: not (self.ended or self.closed))
        except Exception as error:
            self.error = error
