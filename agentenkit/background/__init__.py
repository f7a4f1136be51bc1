"""For an app's own work in the background. It runs in the workers, and needs neither a Celery task nor beat."""

from agentenkit.background.locks import HeldLock, LockLost, exclusive
from agentenkit.background.registry import periodic
from agentenkit.db.routers import on_primary

__all__ = ["HeldLock", "LockLost", "exclusive", "on_primary", "periodic"]
