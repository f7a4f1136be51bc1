"""The views of the chat's forms."""

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from agentenkit import actions, web
from agentenkit.conf import config
from agentenkit.ui.views import browser_tools, http, state


@http.view("POST")
def send(request: HttpRequest) -> HttpResponse:
    form, limits = request.POST, config()
    user, agent, subject = web.user_of(request), form.get("agent", ""), None
    # A thread keeps its subject, so it goes on after the token has expired.
    if form.get("subject") and (form.get("new") or not form.get("thread")):
        agent, subject = web.read_subject(request, user, form.get("subject", ""))
    # One more than a limit allows is enough for the action to refuse.
    files = request.FILES.getlist("files")[: limits.max_uploads + 1]
    with web.sender(request, user) as user:
        run = actions.send(
            user,
            http.typed(request, "prompt"),
            agent=agent,
            subject=subject,
            thread_id=form.get("thread"),
            create=bool(form.get("new")),
            client_message_id=form.get("clientMessageId", ""),
            edit_message_id=form.get("editMessageId"),
            uploads=[actions.Upload(file.name or "", file.read(limits.max_upload_bytes + 1)) for file in files],
            model=form.get("model", ""),
            page=browser_tools.posted(request, "page"),
            state=state.value_in(request),
        )
    if (parameter := form.get("parameter")) and not http.is_scripted(request):
        return HttpResponseRedirect(http.with_query(http.came_from(request), {parameter: run.thread_id}), status=303)
    return http.done(request, f"thread={run.thread_id}")


@http.view("POST")
def stop(request: HttpRequest) -> HttpResponse:
    actions.stop(web.user_of(request), request.POST.get("thread"))
    return http.done(request)


@http.view("POST")
def retry(request: HttpRequest) -> HttpResponse:
    actions.retry(web.user_of(request), request.POST.get("thread"))
    return http.done(request)


@http.view("POST")
def regenerate(request: HttpRequest) -> HttpResponse:
    actions.regenerate(web.user_of(request), request.POST.get("thread"), model=request.POST.get("model", ""))
    return http.done(request)


@http.view("POST")
def rename(request: HttpRequest) -> HttpResponse:
    actions.rename_thread(web.user_of(request), request.POST.get("thread"), request.POST.get("title", ""))
    return http.done(request)


@http.view("POST")
def delete(request: HttpRequest) -> HttpResponse:
    actions.delete_thread(web.user_of(request), request.POST.get("thread"))
    return http.done(request, "")
