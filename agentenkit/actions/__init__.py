"""What a person, an operator or the host's code may do. Each action either completes or raises `Refused`."""

from agentenkit.actions.answer_and_send import answer_and_send
from agentenkit.actions.attachments import Upload, open_attachment
from agentenkit.actions.events import emit, send_event
from agentenkit.actions.hand_overs import hand_back, hand_over
from agentenkit.actions.ledger import close_thread
from agentenkit.actions.moderation import reply
from agentenkit.actions.questions import question_form
from agentenkit.actions.responding import answerable_call, respond, tool_of
from agentenkit.actions.run_control import regenerate, remove_queued, retry, retry_run, stop, stop_run
from agentenkit.actions.sending import send
from agentenkit.actions.sending_from_code import send_from_code
from agentenkit.actions.starting import enqueue, import_history
from agentenkit.actions.state import set_state
from agentenkit.actions.threads import adopt_threads, delete_thread, latest_thread, list_threads, rename_thread
