"""The chat's GET views."""

from collections.abc import Callable
from uuid import UUID

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from agentenkit import access, feed, web
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.feed.status import status_of
from agentenkit.models import Pause, queries
from agentenkit.ui import fragments
from agentenkit.ui.chats import NEW, Chat, ChatOptions
from agentenkit.ui.entries import Transcript
from agentenkit.ui.fragments import Viewer
from agentenkit.ui.renderer import PageRenderer
from agentenkit.ui.views import http


@http.view("GET")
def page(request: HttpRequest) -> HttpResponse:
    viewer, thread_id = Viewer.of(request), request.GET.get("thread") or NEW
    # Leave out `about`: only a host's page has an embedded chat.
    chat = Chat.from_query({name: request.GET.get(name) for name in ("agent", "subject")}, viewer.user)
    try:
        if thread_id == NEW and not (chat.can_start or viewer.user.is_authenticated):
            raise access.forbidden()
        snapshot = chat.open(thread_id)
    except Refused:
        if not viewer.user.is_authenticated:
            return http.login_redirect(request)
        if not chat.can_start:
            raise
        snapshot = chat.open_instead_of(thread_id)
    thread = snapshot.status.thread
    if not ("agent" in request.GET or thread.agent == chat.name):
        chat = Chat.from_query({"agent": thread.agent}, viewer.user)
    if not chat.gone and (before := http.parse_int(request.GET.get("before"))):
        # This link is for pages without JavaScript. If a script does run, this cursor gets it a fresh snapshot.
        snapshot.page, snapshot.cursor = feed.page_of(thread, before, user=viewer.user), feed.Cursor(2**53)
    html = chat.render(viewer, snapshot, ChatOptions(), request.GET)
    return render(request, "agentenkit/page.html", {"chat": html, "thread": thread}, status=404 if chat.gone else 200)


@http.view("GET")
def open_thread(request: HttpRequest) -> HttpResponse:
    viewer, thread_id = Viewer.of(request), request.GET.get("thread") or NEW
    chat = _chat_for(request, thread_id)
    snapshot = chat.open(thread_id)
    regions = (fragments.region(*each) for each in chat.regions(viewer, snapshot).items())
    return HttpResponse("".join(regions) + fragments.data(**chat.attributes(snapshot), csrf=viewer.csrf_token))


def _chat_for(request: HttpRequest, thread_id: str) -> Chat:
    chat = Chat.from_query(request.GET, web.user_of(request))
    if chat.about and thread_id == NEW:
        return chat.with_token(request, request.headers.get("Agentenkit-Subject", ""))
    return chat


@http.view("GET")
def older(request: HttpRequest) -> HttpResponse:
    viewer = Viewer.of(request)
    thread = access.readable_thread(viewer.user, request.GET.get("thread"))
    entries = feed.page_of(thread, http.parse_int(request.GET.get("before")), user=viewer.user)
    return HttpResponse(Transcript(viewer, status_of(thread, viewer.user, thorough=False)).page(entries))


@http.view("GET")
def threads(request: HttpRequest) -> HttpResponse:
    viewer, after = Viewer(web.user_of(request)), request.GET.get("after", "")
    # On a host's page the search box has a prefixed name.
    search = request.GET.get("ak-search") or request.GET.get("search", "")
    pages = http.parse_int(request.GET.get("pages")) or 1
    return HttpResponse(Chat.from_query(request.GET, viewer.user).threads(viewer, search, after, pages))


@http.view("GET")
def paused(request: HttpRequest) -> HttpResponse:
    """Empty unless the agent is paused. A page asks this while it shows that a message was refused for that reason."""
    thread_id = request.GET.get("thread") or NEW
    chat = _chat_for(request, thread_id)
    if thread_id == NEW and not chat.can_start:
        raise access.forbidden()
    agent = chat.name if thread_id == NEW else access.readable_thread(chat.user, thread_id).agent
    return HttpResponse("paused" if (Pause.Kind.AGENT, agent) in queries.pauses() else "")


@http.view("GET")
def login(request: HttpRequest) -> HttpResponse:
    """Leads to the site's login page, and from there back to `next`."""
    return redirect_to_login(http.own_url(request, request.GET.get("next", "")))


@http.view("GET")
def poll(request: HttpRequest) -> HttpResponse:
    if not http.is_ajax(request):
        return http.reject_non_ajax(request)
    user = web.user_of(request)
    if http.is_other_user(request.GET.get("user"), user):
        return HttpResponse(fragments.event("ACCESS_LOST"))
    follower = make_follower(request, user)
    return HttpResponse(PageRenderer(follower, request.GET.get("usage", "")).render(follower.catch_up()))


def make_follower(request: HttpRequest, user: User, reload_user: Callable[[], User] | None = None) -> feed.Follower:
    cursor = feed.Cursor.parse(request.GET.get("cursor"))
    expected = (cursor is None or cursor.seq == 0) and bool(user.is_authenticated or user.key)
    return feed.Follower(user, request.GET.get("thread"), cursor, reload_user=reload_user, expected=expected)


@http.view("GET")
def attachment(request: HttpRequest, attachment_id: UUID) -> HttpResponse:
    return web.attachment_response(web.user_of(request), attachment_id, preview="preview" in request.GET)
