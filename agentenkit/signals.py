"""Sent after the commit, in the process that made it. A receiver's error is logged and harms nothing."""

from django.dispatch import Signal

run_started = Signal()  # run
run_ended = Signal()  # run
message_added = Signal()  # message
input_requested = Signal()  # call: it waits for a person
call_finished = Signal()  # call

# Not public: how a transition asks for a worker without knowing Celery.
run_queued = Signal()  # run
