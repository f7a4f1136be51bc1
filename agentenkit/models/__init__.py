"""Rows and constraints. A row of a thread changes only through `transitions`."""

from agentenkit.models import admin_proxies
from agentenkit.models.audit import AuditRecord
from agentenkit.models.delivery import Delivery
from agentenkit.models.event import Event, SentEvent
from agentenkit.models.feedback import Feedback, Score
from agentenkit.models.ledger import LedgerEntry
from agentenkit.models.memory import Memory
from agentenkit.models.message import Attachment, Message
from agentenkit.models.run import Run
from agentenkit.models.site_state import Counter, Lock, Outage, Pause, Worker
from agentenkit.models.step import Step
from agentenkit.models.thread import Thread
from agentenkit.models.tool_call import ToolCall

__all__ = [
    "Attachment",
    "AuditRecord",
    "Counter",
    "Delivery",
    "Event",
    "Feedback",
    "LedgerEntry",
    "Lock",
    "Memory",
    "Message",
    "Outage",
    "Pause",
    "Run",
    "Score",
    "SentEvent",
    "Step",
    "Thread",
    "ToolCall",
    "Worker",
    "admin_proxies",
]
