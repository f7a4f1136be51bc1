"""One chat on a page: whom it is with, what about, and which thread is open."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.http import HttpRequest
from django.utils.http import urlencode
from django.utils.safestring import SafeString

from agentenkit import access, actions, feed, memory, web
from agentenkit.conf import config
from agentenkit.definitions.agents import Agent, registry
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Thread
from agentenkit.models.thread import subject_key
from agentenkit.ui import display
from agentenkit.ui.entries import Transcript
from agentenkit.ui.fragments import Viewer
from agentenkit.ui.regions import Regions

NEW = "new"


@dataclass(frozen=True)
class Look:
    """The options of `{% agent_chat %}` that matter only to the page."""

    title: str = ""
    floating: bool = False
    threads: bool = True
    # The open thread's name in the query string. Empty: the URL is left alone.
    parameter: str = "thread"
    suggestions: Sequence[str] = ()


@dataclass
class Chat:
    """New threads are with `agent` and about `subject`. A `tied` chat shows no others."""

    user: User
    agent: type[Agent] | None
    subject: Any = None
    tied: bool = False

    @classmethod
    def named_in(cls, query: Mapping[str, Any], user: User) -> "Chat":
        """The chat that a `query` was made for. With none, it is with the first agent that the user may start."""
        if token := query.get("subject"):
            name, subject = web.read_subject(token)
            return cls(user, registry.get(name), subject, tied=True)
        agents = startable(user)
        return cls(user, next((each for each in agents if each.name == query.get("agent")), next(iter(agents), None)))

    @cached_property
    def token(self) -> str:
        return web.sign_subject(self.agent.name, self.subject) if self.agent and self.tied else ""

    @cached_property
    def query(self) -> str:
        return urlencode({"subject": self.token} if self.tied else {"agent": self.name})

    @property
    def name(self) -> str:
        return self.agent.name if self.agent else ""

    @cached_property
    def can_start(self) -> bool:
        return self.agent is not None and access.can_start(self.user, self.agent, self.subject)

    def holds(self, thread: Thread) -> bool:
        about = self.subject is None or thread.subject == subject_key(self.subject)
        return not self.tied or (thread.agent == self.name and about)

    def threads(self, viewer: Viewer, search: str = "", after: str = "") -> SafeString:
        agent = self.name if self.tied else ""
        found, more = actions.list_threads(self.user, agent=agent, subject=self.subject, search=search, after=after)
        return viewer.render("threads/list", chat=self, threads=found, search=search, after=after, more=more)

    def open(self, thread_id: object) -> feed.Snapshot:
        """A thread of this chat. A new one has its id already, so that the page follows it before the first send."""
        if thread_id == NEW:
            status = feed.Status(Thread(agent=self.name), "idle", "", "", [])
            return feed.Snapshot(feed.Page([], None), status, feed.Cursor(0))
        snapshot = feed.snapshot(self.user, thread_id)
        if not self.holds(snapshot.status.thread):
            raise access.not_found()
        return snapshot

    def regions(self, viewer: Viewer, snapshot: feed.Snapshot, edit: str = "") -> dict[str, SafeString]:
        """All that changes with the thread."""
        thread = snapshot.status.thread
        agent, new = thread.definition, thread._state.adding
        composer = viewer.render(
            "regions/composer",
            chat=self,
            thread=thread,
            new=new,
            available=self.can_start if new else agent is not None,
            models=list(dict.fromkeys([agent.model or "default", *agent.models])) if agent and agent.models else [],
            model=thread.run.model if thread.run else "",
            uploads=agent is not None and access.can_upload(self.user, agent),
            max_bytes=str(config().max_upload_bytes),
            message_id=uuid.uuid4(),
            edited=next((entry for entry in snapshot.page.entries if entry.id == edit), None),
        )
        log = Transcript(viewer, snapshot.status).page(snapshot.page)
        return {"log": log, "composer": composer, **Regions().render(viewer, snapshot.status)}

    def attributes(self, snapshot: feed.Snapshot) -> dict[str, str]:
        """The element's data attributes that change with the thread."""
        thread = snapshot.status.thread
        # A visitor gets a session with their first message, and until then has nothing to follow.
        known = self.user.is_authenticated or self.user.key
        return {"thread": str(thread.pk), "agent": thread.agent, "cursor": str(snapshot.cursor) if known else ""}

    def render(self, viewer: Viewer, snapshot: feed.Snapshot, look: Look, query: Mapping[str, Any]) -> SafeString:
        """`query` has what a page without JavaScript asks for through links."""
        search = query.get("search", "")
        return viewer.render(
            "chat",
            chat=self,
            look=look,
            title=look.title or display.label(self.name),
            others=[] if self.tied else [agent for agent in startable(self.user) if agent is not self.agent],
            attributes=self.attributes(snapshot),
            regions=self.regions(viewer, snapshot, query.get("edit", "")),
            search=search,
            remembered=look.threads and memory.of(self.user).exists(),
            threads=self.threads(viewer, search, query.get("after", "")) if look.threads else "",
        )


def startable(user: User) -> list[type[Agent]]:
    return [agent for agent in registry.values() if not agent.subject_model and access.can_start(user, agent)]


def embedded(request: HttpRequest, agent: type[Agent], subject: Any, look: Look) -> SafeString:
    """Opens the thread in the URL, which may be another chat's on the same page, or else the user's latest."""
    viewer = Viewer.of(request)
    chat, snapshot = Chat(viewer.user, agent, subject, tied=True), None
    if asked := look.parameter and request.GET.get(look.parameter):
        with suppress(Refused):
            snapshot = chat.open(asked)
    if snapshot is None:
        latest = actions.latest_thread(viewer.user, agent.name, subject)
        if not (latest or chat.can_start):
            return viewer.render("unavailable", look=look)
        snapshot = chat.open(latest.pk if latest else NEW)
    return chat.render(viewer, snapshot, look, {})
