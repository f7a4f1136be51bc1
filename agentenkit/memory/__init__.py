"""What agents remember about a user across threads."""

from agentenkit.memory.records import forget, forget_all, of
from agentenkit.memory.stores import Store
from agentenkit.memory.tools import Memories

__all__ = ["Memories", "Store", "forget", "forget_all", "of"]
