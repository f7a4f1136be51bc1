"""What agents remember of a user from thread to thread."""

from agentenkit.memory.records import forget, forget_all, of
from agentenkit.memory.stores import Store
from agentenkit.memory.tools import Memories

__all__ = ["Memories", "Store", "forget", "forget_all", "of"]
