"""Carries hints between processes. Any of them may be lost: followers repair from the database.

A hint is sent to a topic, which is a channel-layer group, so a web process receives only what it has subscribed to.
That would be too costly for streamed text. Only an answer's first piece goes to its thread's topic. A web process that
wants the rest sends a `TextRequest`, and then gets one message a tick from that worker, for all of its streams.
"""

from agentenkit.bus.items import INBOX, Item, Live, Notice, Piece, Recheck, TextRequest, list_topic
from agentenkit.bus.publishing import post, publisher, until_tick
from agentenkit.bus.transport import Subscription, shared_layer
