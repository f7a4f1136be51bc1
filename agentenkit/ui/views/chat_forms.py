"""The views of the chat's forms."""

from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from agentenkit import access, actions, web
from agentenkit.actions.attachments import upload_from
from agentenkit.actions.sending import check_upload
from agentenkit.conf import config
from agentenkit.definitions.context import User
from agentenkit.ui import ratings
from agentenkit.ui.fragments import Viewer
from agentenkit.ui.views import browser_tools, http, state


@http.view("POST")
def send(request: HttpRequest) -> HttpResponse:
    form, user = request.POST, web.user_of(request)
    destination = _destination(request, user)
    with web.identified_sender(request, user) as user:
        run = actions.send(
            user,
            http.posted_text(request, "prompt"),
            **destination,
            client_message_id=form.get("clientMessageId", ""),
            edit_message_id=form.get("editMessageId"),
            if_busy="interrupt" if form.get("editMessageId") else "queue",
            remove_files=form.getlist("removeFiles"),
            uploads=_uploads(request),
            model=form.get("model", ""),
            page=browser_tools.posted_json(request, "page"),
            state=state.posted_state(request),
        )
    if (parameter := form.get("parameter")) and not http.is_ajax(request):
        return HttpResponseRedirect(http.with_query(http.back_url(request), {parameter: run.thread_id}), status=303)
    return http.form_response(request, f"thread={run.thread_id}")


@http.view("POST")
def check_file(request: HttpRequest) -> HttpResponse:
    """The script asks this when a file is picked."""
    user = web.user_of(request)
    for upload in _uploads(request)[:1]:
        check_upload(user, upload, **_destination(request, user))
    return HttpResponse()


def _destination(request: HttpRequest, user: User) -> dict[str, Any]:
    form = request.POST
    agent, subject = form.get("agent", ""), None
    # A thread keeps its subject, so only a new thread needs a valid token.
    if form.get("subject") and (form.get("new") or not form.get("thread")):
        agent, subject = web.read_subject(request, user, form.get("subject", ""))
    return {"agent": agent, "subject": subject, "thread_id": form.get("thread"), "create": bool(form.get("new"))}


def _uploads(request: HttpRequest) -> list[actions.Upload]:
    # One file past the limit is enough for the action to refuse.
    return [upload_from(file, optional=False) for file in request.FILES.getlist("files")[: config().max_uploads + 1]]


@http.view("POST")
def stop(request: HttpRequest) -> HttpResponse:
    actions.stop(web.user_of(request), request.POST.get("thread"), request.POST.get("run"))
    return http.form_response(request)


@http.view("POST")
def remove(request: HttpRequest) -> HttpResponse:
    actions.remove_queued(web.user_of(request), request.POST.get("thread"), request.POST.get("run"))
    return http.form_response(request)


@http.view("POST")
def retry(request: HttpRequest) -> HttpResponse:
    actions.retry(web.user_of(request), request.POST.get("thread"))
    return http.form_response(request)


@http.view("POST")
def regenerate(request: HttpRequest) -> HttpResponse:
    actions.regenerate(web.user_of(request), request.POST.get("thread"), model=request.POST.get("model", ""))
    return http.form_response(request)


@http.view("POST")
def feedback(request: HttpRequest) -> HttpResponse:
    form, viewer = request.POST, Viewer.of(request)
    thread_id, entry_id = access.as_uuid(form.get("thread")), access.as_uuid(form.get("entry"))
    comment = http.posted_text(request, "comment") if "comment" in form else None
    given = actions.rate(viewer.user, thread_id, entry_id, form.get("rating") or None, comment)
    if not http.is_ajax(request):
        return http.form_response(request)
    return HttpResponse(ratings.fragment(viewer, thread_id, entry_id, given, ask_why=comment is None))


@http.view("POST")
def rename(request: HttpRequest) -> HttpResponse:
    actions.rename_thread(web.user_of(request), request.POST.get("thread"), request.POST.get("title", ""))
    return http.form_response(request)


@http.view("POST")
def delete(request: HttpRequest) -> HttpResponse:
    actions.delete_thread(web.user_of(request), request.POST.get("thread"))
    return http.form_response(request, "")
