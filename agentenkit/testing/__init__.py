"""Test agents with no provider, broker or worker."""

from agentenkit.testing.models import FunctionModel, ScriptedModel, block_real_models
from agentenkit.testing.runs import answer, approve, crash, deliver, finish, pending, recover, reject, resume, time_out
from agentenkit.testing.steps import call, say

__all__ = [
    "FunctionModel",
    "ScriptedModel",
    "answer",
    "approve",
    "block_real_models",
    "call",
    "crash",
    "deliver",
    "finish",
    "pending",
    "recover",
    "reject",
    "resume",
    "say",
    "time_out",
]
