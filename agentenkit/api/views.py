from pathlib import Path

from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.middleware.csrf import get_token

from agentenkit import access, actions, feed, web
from agentenkit.api import cursors, schemas, serializers
from agentenkit.api.authentication import Caller
from agentenkit.api.decorators import endpoint
from agentenkit.api.parsers import parse, read_json, subject_for, uploads_from
from agentenkit.api.renderer import RunRenderer, ThreadRenderer
from agentenkit.api.sse import event_stream
from agentenkit.models import Run

OPENAPI = Path(__file__).with_name("openapi.json")


@endpoint("POST", success_field="accepted")
def run(request: HttpRequest, caller: Caller) -> HttpResponseBase:
    given = parse(schemas.Send, read_json(request, uploader=caller.user))
    agent, subject = given.agent, None
    # A thread stores its subject, so only a new thread needs a valid token.
    if given.subject and not given.thread_id:
        agent, subject = subject_for(request, caller.user, agent, given.subject)
    files = [(each.url, each.media_type or "", each.name or "") for each in given.attachments or ()]
    with web.identified_sender(request, caller.user) as user:
        queued = actions.send(
            user,
            given.prompt,
            agent=agent or "",
            subject=subject,
            thread_id=given.thread_id,
            client_message_id=given.client_message_id or "",
            edit_message_id=given.edit_message_id,
            remove_files=given.remove_attachments or (),
            uploads=uploads_from(files),
            run_id=given.run_id,
            if_busy=given.if_busy or "refuse",
            max_steps=given.max_steps,
            model=given.model or "",
            provider_options=given.provider_options,
            extra=given.model_extra,
        )
    if request.headers.get("Accept") == "text/event-stream":
        # An edit removes messages, so its stream begins with a snapshot.
        cursor = None if given.edit_message_id else feed.Cursor((queued.turn_seq or queued.seq) - 1)
        just_sent = queued.status == Run.Status.QUEUED and not queued.is_queued_message
        follower = feed.Follower(user, queued.thread_id, cursor, just_sent=just_sent, reload_user=caller.reload_user)
        return event_stream(request, follower, RunRenderer(queued, follower.cursor, _files_url(request)))
    body = {"accepted": True, "threadId": queued.thread_id, "runId": queued.pk}
    return JsonResponse(body | {"queued": True} if queued.active and queued.is_queued_message else body, status=202)


@endpoint("POST", success_field="accepted")
def control(request: HttpRequest, caller: Caller) -> JsonResponse:
    given = parse(schemas.Control, read_json(request))
    if given.action == "retry":
        queued = actions.retry(caller.user, given.thread_id)
    elif given.action == "regenerate":
        queued = actions.regenerate(caller.user, given.thread_id, model=given.model or "")
    else:
        action = actions.remove_queued if given.action == "remove" else actions.stop
        action(caller.user, given.thread_id, given.run_id)
        return JsonResponse({"accepted": True})
    return JsonResponse({"accepted": True, "runId": queued.pk})


@endpoint("POST", success_field="delivered")
def respond(request: HttpRequest, caller: Caller) -> JsonResponse:
    given = parse(schemas.Respond, read_json(request))
    call = actions.respond(
        caller.user,
        given.tool_call_id,
        thread_id=given.thread_id,
        approved=given.approved,
        arguments=given.arguments,
        reason=given.reason or "",
        payload=given.payload,
        seen=given.version,
        by_token=caller.by_token,
    )
    return JsonResponse({"delivered": True, "pending": True} if call.waits_for_person else {"delivered": True})


@endpoint("POST")
def state(request: HttpRequest, caller: Caller) -> JsonResponse:
    given = parse(schemas.SetState, read_json(request))
    shared = actions.set_state(caller.user, given.thread_id, value=given.value, patch=given.patch)
    return JsonResponse({"sharedState": shared})


@endpoint("POST")
def feedback(request: HttpRequest, caller: Caller) -> HttpResponse:
    given = parse(schemas.Rate, read_json(request))
    actions.rate(caller.user, given.thread_id, given.entry_id, given.rating, given.comment)
    return HttpResponse(status=204)


@endpoint("GET")
def history(request: HttpRequest, caller: Caller) -> JsonResponse:
    snapshot, before = feed.snapshot(caller.user, _thread_id(request)), None
    if request.GET.get("before"):
        snapshot, before = cursors.older_page(snapshot, request.GET["before"], caller.user)
    return JsonResponse(serializers.history(snapshot, _files_url(request), before))


@endpoint("GET")
def stream(request: HttpRequest, caller: Caller) -> HttpResponseBase:
    thread = access.readable_thread(caller.user, _thread_id(request))
    cursor = cursors.resume_from(request, thread)
    follower = feed.Follower(caller.user, thread.pk, cursor, reload_user=caller.reload_user)
    return event_stream(request, follower, ThreadRenderer(follower.cursor, _files_url(request)))


@endpoint("GET")
def usage(request: HttpRequest, caller: Caller) -> JsonResponse:
    thread = access.readable_thread(caller.user, _thread_id(request))
    if not access.can_read_usage(caller.user, thread):
        raise access.forbidden()
    return JsonResponse(serializers.usage(thread))


@endpoint("GET", "PATCH", "DELETE")
def threads(request: HttpRequest, caller: Caller) -> HttpResponse:
    if request.method == "PATCH":
        given = parse(schemas.Rename, read_json(request))
        actions.rename_thread(caller.user, given.thread_id, given.title)
    elif request.method == "DELETE":
        in_body = "threadId" not in request.GET and request.content_type == "application/json"
        thread_id = parse(schemas.ThreadInput, read_json(request)).thread_id if in_body else _thread_id(request)
        actions.delete_thread(caller.user, thread_id)
    else:
        filters = {name: request.GET.get(name, "") for name in ("agent", "search", "after")}
        page, after = actions.list_threads(caller.user, **filters)
        body = {"threads": [serializers.listed_thread(each) for each in page], "next": after}
        # A client that loads no page of this site has no other way to get its CSRF token.
        return JsonResponse(body, headers={"X-CSRFToken": get_token(request)})
    return HttpResponse(status=204)


@endpoint("GET")
def attachment(request: HttpRequest, caller: Caller, attachment_id: str) -> HttpResponseBase:
    return web.attachment_response(caller.user, attachment_id, preview="preview" in request.GET)


@endpoint("GET")
def openapi(request: HttpRequest, caller: Caller) -> HttpResponse:
    return HttpResponse(OPENAPI.read_bytes(), content_type="application/json")


def _thread_id(request: HttpRequest) -> str:
    return parse(schemas.ThreadInput, request.GET.dict()).thread_id


def _files_url(request: HttpRequest) -> str:
    # Relative to the current route, so that it works wherever, and however often, the host includes these URLs.
    return request.build_absolute_uri("../attachments/")
