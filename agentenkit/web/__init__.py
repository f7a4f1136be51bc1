"""What the page, the JSON API, AG-UI and the admin all need of a request."""

from agentenkit.web.bodies import attachment_response, load_json
from agentenkit.web.forms import form_or_none
from agentenkit.web.replicas import reading_primary, reads_primary
from agentenkit.web.subjects import read_subject, sign_subject
from agentenkit.web.users import VISITOR_KEY, rereader, sender, session_reader, spare_session_cookie, user_of
