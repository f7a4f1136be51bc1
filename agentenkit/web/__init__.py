"""Request helpers that the page, the JSON API, AG-UI and the admin share."""

from agentenkit.web.bodies import attachment_response, load_json
from agentenkit.web.finished_calls import reopen_call
from agentenkit.web.forms import form_or_none
from agentenkit.web.links import card_path
from agentenkit.web.replicas import request_on_primary, view_on_primary
from agentenkit.web.subjects import read_subject, sign_subject
from agentenkit.web.users import VISITOR_KEY, identified_sender, keep_session_cookie, load_session_user, user_of
