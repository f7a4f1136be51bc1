"""Sent after the commit, in the process that committed. A receiver's exception is logged and ignored."""

from django.dispatch import Signal

run_started = Signal()  # run
run_ended = Signal()  # run
message_added = Signal()  # message
input_requested = Signal()  # call: it waits for a person
call_finished = Signal()  # call
person_needed = Signal()  # thread: it was handed over, and no operator has it
handed_back = Signal()  # thread

# A question, sent before a run starts. Its receivers' answers are stored, and an exception fails the run.
choose_overrides = Signal()  # run, names

# Not public. They let a transition wake a worker without importing Celery.
run_queued = Signal()  # run
delivery_added = Signal()  # thread
