"""Permission checks for every interface, answered through the `Policy`."""

from agentenkit.access.approvals import approvers, can_respond, inbox_candidates
from agentenkit.access.chats import (
    Visitor,
    as_uuid,
    can_read_usage,
    can_start,
    can_still_start,
    can_upload,
    can_write,
    find_thread,
    forbidden,
    not_found,
    readable_thread,
    thread_exists,
    thread_finder,
    threads,
    writable_thread,
)
from agentenkit.access.operators import can_moderate, can_read_transcript, is_operator, operators_of
