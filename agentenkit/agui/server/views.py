from ag_ui import core
from django.http import HttpRequest, HttpResponseBase
from django.utils.translation import gettext as _
from pydantic import TypeAdapter, ValidationError

from agentenkit.agui.protocol import admit
from agentenkit.agui.server import inputs
from agentenkit.agui.server.events import Events
from agentenkit.api.bodies import invalid, read_json
from agentenkit.api.endpoints import endpoint
from agentenkit.api.identity import Caller
from agentenkit.api.streaming import event_stream
from agentenkit.conf import MIB
from agentenkit.definitions.agents import registry
from agentenkit.errors import Refused
from agentenkit.feed import Cursor, Follower

INPUT = TypeAdapter(core.RunAgentInput)
# A client sends its whole copy of the thread each time.
HISTORY_BYTES = 16 * MIB


@endpoint("POST", remember=True)
def run(request: HttpRequest, caller: Caller, agent: str) -> HttpResponseBase:
    if agent not in registry:
        raise Refused(_("There is no assistant of that name."), reason="not_found")
    try:
        given = admit(INPUT, read_json(request, room=HISTORY_BYTES, uploader=caller.user))
    except ValidationError as error:
        raise invalid(error) from None
    followed, seq = inputs.act(caller.user, registry[agent], given)
    follower = Follower(caller.user, followed.thread_id, Cursor(seq), reread=caller.reread)
    return event_stream(request, follower, Events(given, followed, seq))
