from functools import wraps

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponseBase, JsonResponse
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_safe

from agentenkit import access
from agentenkit.api.authentication import Caller, identify_by_token
from agentenkit.api.decorators import endpoint
from agentenkit.api.parsers import subject_for
from agentenkit.conf import config
from agentenkit.definitions.agents import Agent, registry
from agentenkit.errors import Refused


def _identify(request: HttpRequest) -> Caller:
    if not _origin_is_allowed(request):
        raise Refused(_("Requests from this origin are not allowed."), reason="csrf")
    if caller := identify_by_token(request):
        return caller
    if not config().authenticate:
        raise Refused('Nobody can sign in, since AGENTENKIT["AUTHENTICATE"] is not set.', reason="unauthenticated")
    raise Refused(_("Sign in, and send the token in the Authorization header."), reason="unauthenticated")


def _origin_is_allowed(request: HttpRequest) -> bool:
    """A page whose DNS name was pointed at this server has our origin, unless ALLOWED_HOSTS refuses that name."""
    own, origin = f"{request.scheme}://{request.get_host()}", request.headers.get("Origin")
    return origin is None or origin in config().cors_origins or (origin == own and "*" not in settings.ALLOWED_HOSTS)


def _served(name: str) -> type[Agent] | None:
    return registry[name] if name in registry and registry[name].serve_mcp else None


# The SDK refuses GET and DELETE, but a client that probes with them must first learn where to sign in.
@endpoint("POST", "GET", "DELETE", identify=_identify)
def _serve(request: HttpRequest, caller: Caller, agent: str) -> HttpResponseBase:
    # Imported late, so that a worker's URL checks do not load the SDK.
    from agentenkit.mcp_server.handlers import Handlers
    from agentenkit.mcp_server.transport import Exchange

    if not (served := _served(agent)):
        raise Refused(_("There is no assistant of that name."), reason="not_found")
    token = request.headers.get("Agentenkit-Subject")
    subject = subject_for(request, caller.user, agent, token)[1] if token else None
    if served.subject_model and subject is None:
        name = served.subject_model._meta.verbose_name
        raise Refused(_("This assistant needs a subject: %s.") % name, reason="invalid")
    if not access.can_start(caller.user, served, subject):
        raise access.forbidden()
    exchange = Exchange(request)
    return exchange.respond(Handlers(exchange, caller, served, subject).server())


@wraps(_serve)
def serve(request: HttpRequest, agent: str) -> HttpResponseBase:
    response = _serve(request, agent=agent)
    if response.status_code == 401:
        metadata = _url(request, "resource_metadata", agent) + ("" if request.path.endswith("/") else "?noslash")
        response["WWW-Authenticate"] = f'Bearer resource_metadata="{metadata}"'
    return response


@login_not_required
@require_safe
def resource_metadata(request: HttpRequest, agent: str) -> JsonResponse:
    """Tells a client where to sign in, as in RFC 9728."""
    if not _served(agent):
        raise Http404
    metadata = {
        # A client compares it with the address that it used.
        "resource": _url(request, "server_without_slash" if "noslash" in request.GET else "server", agent),
        "authorization_servers": [request.build_absolute_uri("/").rstrip("/")],
        "bearer_methods_supported": ["header"],
    }
    return JsonResponse(metadata | config().mcp_resource_metadata, headers={"Access-Control-Allow-Origin": "*"})


def _url(request: HttpRequest, route: str, agent: str) -> str:
    namespace = request.resolver_match.namespace if request.resolver_match else "agentenkit_mcp"
    return request.build_absolute_uri(reverse(f"{namespace}:{route}", args=[agent]))
