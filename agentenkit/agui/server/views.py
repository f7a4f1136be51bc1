from django.http import HttpRequest, HttpResponseBase
from django.utils.translation import gettext as _

from agentenkit import web
from agentenkit.api.authentication import Caller
from agentenkit.api.decorators import endpoint
from agentenkit.api.sse import event_stream
from agentenkit.definitions.agents import registry
from agentenkit.errors import Refused
from agentenkit.feed import Cursor, Follower


@endpoint("POST")
def run(request: HttpRequest, caller: Caller, agent: str) -> HttpResponseBase:
    # Imported late, so that a worker's URL checks do not load AG-UI's models.
    from agentenkit.agui.server import inputs
    from agentenkit.agui.server.parsers import read_input
    from agentenkit.agui.server.renderer import Events

    if agent not in registry:
        raise Refused(_("There is no assistant of that name."), reason="not_found")
    given = read_input(request, caller.user, registry[agent])
    with web.identified_sender(request, caller.user) as user:
        followed, seq = inputs.act(request, user, registry[agent], given, by_token=caller.by_token)
    follower = Follower(user, followed.thread_id, Cursor(seq), reload_user=caller.reload_user)
    return event_stream(request, follower, Events(given, followed, seq, request.build_absolute_uri("../attachments/")))
