"""The views of the chat's forms."""

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from agentenkit import actions, web
from agentenkit.conf import config
from agentenkit.ui.views import browser_tools, http, state


@http.view("POST")
def send(request: HttpRequest) -> HttpResponse:
    form, limits = request.POST, config()
    user, agent, subject = web.user_of(request), form.get("agent", ""), None
    # A thread keeps its subject, so only a new thread needs a valid token.
    if form.get("subject") and (form.get("new") or not form.get("thread")):
        agent, subject = web.read_subject(request, user, form.get("subject", ""))
    # Read one file and one byte past each limit, which is enough for the action to refuse.
    files = request.FILES.getlist("files")[: limits.max_uploads + 1]
    with web.identified_sender(request, user) as user:
        run = actions.send(
            user,
            http.posted_text(request, "prompt"),
            agent=agent,
            subject=subject,
            thread_id=form.get("thread"),
            create=bool(form.get("new")),
            client_message_id=form.get("clientMessageId", ""),
            edit_message_id=form.get("editMessageId"),
            uploads=[actions.Upload(file.name or "", file.read(limits.max_upload_bytes + 1)) for file in files],
            model=form.get("model", ""),
            page=browser_tools.posted_json(request, "page"),
            state=state.posted_state(request),
        )
    if (parameter := form.get("parameter")) and not http.is_ajax(request):
        return HttpResponseRedirect(http.with_query(http.back_url(request), {parameter: run.thread_id}), status=303)
    return http.form_response(request, f"thread={run.thread_id}")


@http.view("POST")
def stop(request: HttpRequest) -> HttpResponse:
    actions.stop(web.user_of(request), request.POST.get("thread"))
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
def rename(request: HttpRequest) -> HttpResponse:
    actions.rename_thread(web.user_of(request), request.POST.get("thread"), request.POST.get("title", ""))
    return http.form_response(request)


@http.view("POST")
def delete(request: HttpRequest) -> HttpResponse:
    actions.delete_thread(web.user_of(request), request.POST.get("thread"))
    return http.form_response(request, "")
