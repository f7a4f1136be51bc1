"""Database plumbing that knows none of the app's models."""

from agentenkit.db.connections import close_connections, own_connection, unpooled_connection, use_own_connection
from agentenkit.db.retries import RETRY_SECONDS, is_transient, retry_on_db_error
from agentenkit.db.transactions import TransactionGuard, refuse_writes
