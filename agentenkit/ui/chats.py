"""One chat on a page: its agent, its subject, its list of threads and the open thread."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from urllib.parse import parse_qsl

from django.http import HttpRequest
from django.urls import reverse
from django.utils.http import escape_leading_slashes, urlencode
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from agentenkit import access, actions, feed, memory, signals, web
from agentenkit.conf import config
from agentenkit.definitions.agents import Agent, registry
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.files.problems import describe
from agentenkit.models import Thread
from agentenkit.models.thread import load_subject, subject_key
from agentenkit.ui import display, usage_access
from agentenkit.ui.entries import Transcript
from agentenkit.ui.fragments import Viewer
from agentenkit.ui.status_regions import StatusRegions
from agentenkit.ui.views import http
from agentenkit.utils.values import clean_text

NEW = "new"
# The most pages of the list that one request may ask for.
MAX_PAGES = 20


@dataclass(frozen=True)
class ChatOptions:
    """The options of `{% agent_chat %}` that matter only to the page."""

    title: str = ""
    floating: bool = False
    threads: bool = True
    # The open thread's name in the query string. Empty: the URL is left alone.
    parameter: str = "thread"
    suggestions: Sequence[str] = ()
    # Whether tokens and cost are shown. None: to staff.
    usage: bool | None = None
    # False hides the cards of tool calls that need nothing of the reader.
    cards: bool = True


@dataclass(frozen=True)
class Links:
    """Where a chat's links lead without JavaScript. A host's page links to itself, since only it can sign a subject."""

    url: str
    # The names that the chat uses in that URL's query.
    thread: str = "thread"
    search: str = "search"
    after: str = "after"

    def _thread_url(self, thread: str = "") -> str:
        return http.with_query(self.url, {self.thread: thread, self.search: "", self.after: ""})

    @property
    def new(self) -> str:
        return self._thread_url(NEW)

    @property
    def search_action(self) -> str:
        return self.url.partition("?")[0]

    @property
    def search_fields(self) -> list[tuple[str, str]]:
        return parse_qsl(self._thread_url().partition("?")[2], keep_blank_values=True)

    def more(self, search: str, after: str) -> str:
        return http.with_query(self.url, {self.search: search, self.after: after})


@dataclass
class Chat:
    """New threads are with `agent` and about `subject`. An embedded chat shows only such threads."""

    user: User
    agent: type[Agent] | None
    # An embedded chat's subject key, or "" for no subject. It only filters the threads shown, so URLs may carry it.
    about: str | None = None
    # Only from the tag or from a valid `token`, which is what lets the user start a thread about it.
    subject: Any = None
    token: str = ""
    # The links of the host's page, while that is rendered.
    host: Links | None = None
    # See `usage_access`.
    usage_token: str = ""
    # The id of a thread that the URL asked for and that was not found. A new chat is shown in its place.
    gone: str = ""

    @classmethod
    def from_query(cls, query: Mapping[str, Any], user: User) -> "Chat":
        """The chat that a query string names. The default agent is the first that the user may start."""
        if query.get("subject"):
            # Ignoring it would start threads without their subject.
            raise Refused(_("The subject's token is not valid. Reload the page."), reason="invalid")
        if "about" in query:
            return cls(
                user,
                registry.get(query.get("agent", "")),
                clean_text(query["about"]),
                usage_token=query.get("usage", ""),
            )
        agents = startable_agents(user)
        return cls(user, next((each for each in agents if each.name == query.get("agent")), next(iter(agents), None)))

    def with_token(self, request: HttpRequest, token: str) -> "Chat":
        name, subject = web.read_subject(request, self.user, token)
        return Chat(self.user, registry.get(name), subject_key(subject), subject, token, usage_token=self.usage_token)

    @property
    def is_embedded(self) -> bool:
        return self.about is not None

    @cached_property
    def query(self) -> str:
        query = {"agent": self.name, "about": self.about, "usage": self.usage_token or None}
        return urlencode({name: value for name, value in query.items() if value is not None})

    @cached_property
    def links(self) -> Links:
        return self.host or Links(reverse("agentenkit:chat", query={"agent": self.name}))

    @property
    def name(self) -> str:
        return self.agent.name if self.agent else ""

    @cached_property
    def can_start(self) -> bool:
        return self.agent is not None and access.can_start(self.user, self.agent, self.subject)

    def includes(self, thread: Thread) -> bool:
        return not self.is_embedded or (thread.agent == self.name and self.about in ("", thread.subject))

    def threads(self, viewer: Viewer, search: str = "", after: str = "", pages: int = 1) -> SafeString:
        subject = self.subject
        # A key from a URL is loaded only if one of the user's threads has it.
        if self.about and subject is None and access.threads(self.user).filter(subject=self.about).exists():
            subject = load_subject(self.about)
        context: dict[str, Any] = {"chat": self, "search": search, "after": after}
        if subject is not None or not self.about:
            agent = self.name if self.is_embedded else ""
            next_page = partial(actions.list_threads, self.user, agent=agent, subject=subject, search=search)
            found, more = next_page(after=after)
            for _page in range(1, min(pages, MAX_PAGES)):
                if more:
                    rows, more = next_page(after=more)
                    found += rows
            context |= {"threads": found, "more": more, "more_url": more and self.links.more(search, more)}
        return viewer.render("threads/list", **context)

    def open(self, thread_id: object) -> feed.Snapshot:
        """A thread of this chat. A new one has its id already, so that the page follows it before the first send."""
        if thread_id == NEW:
            status = feed.Status(Thread(agent=self.name), "idle", "", "", [])
            return feed.Snapshot(feed.Page([], None), status, feed.Cursor(0))
        snapshot = feed.snapshot(self.user, thread_id)
        if not self.includes(snapshot.status.thread):
            raise access.not_found()
        return snapshot

    def open_instead_of(self, thread_id: object) -> feed.Snapshot:
        """A new chat in place of a thread that this user cannot find. A malformed id is refused."""
        self.gone = str(access.as_uuid(thread_id))
        return self.open(NEW)

    def regions(self, viewer: Viewer, snapshot: feed.Snapshot, edit: str = "") -> dict[str, SafeString]:
        """The HTML of each region that depends on the open thread."""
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
            # The first alias would be sent as the user's choice, which comes before an override.
            automatic_model=bool(signals.choose_overrides.receivers),
            uploads=agent is not None and access.can_upload(self.user, agent),
            max_bytes=str(config().max_upload_bytes),
            max_files=str(config().max_uploads),
            too_large=describe("bytes", "{name}"),
            too_many=describe("count", "{name}"),
            message_id=uuid.uuid4(),
            edited=next((entry for entry in snapshot.page.entries if entry.id == edit), None),
        )
        log = Transcript(viewer, snapshot.status).page(snapshot.page)
        return {"log": log, "composer": composer, **StatusRegions(self.usage_token).render(viewer, snapshot.status)}

    def attributes(self, snapshot: feed.Snapshot) -> dict[str, str]:
        """The element's data attributes that change with the thread."""
        thread = snapshot.status.thread
        # A visitor gets a session with their first message, and until then has nothing to follow.
        has_session = self.user.is_authenticated or self.user.key
        cursor = str(snapshot.cursor) if has_session else ""
        return {"thread": str(thread.pk), "agent": thread.agent, "cursor": cursor, "user": http.user_tag(self.user)}

    def render(
        self, viewer: Viewer, snapshot: feed.Snapshot, options: ChatOptions, query: Mapping[str, Any]
    ) -> SafeString:
        """`query` has what a page without JavaScript asks for through links."""
        search = query.get(self.links.search, "")
        agents = [] if self.is_embedded else startable_agents(self.user)
        return viewer.render(
            "chat",
            chat=self,
            look=options,
            title=options.title or display.label(self.name),
            others=[agent for agent in agents if agent is not self.agent],
            attributes=self.attributes(snapshot),
            regions=self.regions(viewer, snapshot, "" if self.host else query.get("edit", "")),
            search=search,
            remembered=options.threads and memory.of(self.user).exists(),
            threads=self.threads(viewer, search, query.get(self.links.after, "")) if options.threads else "",
        )


def startable_agents(user: User) -> list[type[Agent]]:
    return [agent for agent in registry.values() if not agent.subject_model and access.can_start(user, agent)]


def render_embedded(request: HttpRequest, agent: type[Agent], subject: Any, options: ChatOptions) -> SafeString:
    """Opens the thread in the URL, which may be another chat's on the same page, or else the user's latest."""
    viewer = Viewer.of(request)
    links = Links(
        escape_leading_slashes(request.get_full_path()), options.parameter or "ak-thread", "ak-search", "ak-after"
    )
    token = "" if subject is None else web.sign_subject(agent.name, subject, request=request)
    usage_token = usage_access.token_for(viewer.user, agent.name, options.usage)
    chat, snapshot = Chat(viewer.user, agent, subject_key(subject), subject, token, links, usage_token), None
    if requested := request.GET.get(links.thread):
        with suppress(Refused):
            snapshot = chat.open(requested)
        if snapshot is None and chat.can_start:
            # An id that is malformed, or that of a thread which the user can read, is meant for something else.
            with suppress(Refused):
                if not access.threads(viewer.user).filter(pk=access.as_uuid(requested)).exists():
                    snapshot = chat.open_instead_of(requested)
    if snapshot is None:
        latest = actions.latest_thread(viewer.user, agent.name, subject)
        if not (latest or chat.can_start):
            return viewer.render("unavailable", look=options)
        snapshot = chat.open(latest.pk if latest else NEW)
    try:
        return chat.render(viewer, snapshot, options, request.GET)
    except Refused:
        # A malformed page cursor must not break the host's page.
        return chat.render(viewer, snapshot, options, {})
