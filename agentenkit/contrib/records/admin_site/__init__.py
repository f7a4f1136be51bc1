"""What `Records.from_admin` is made of."""

from agentenkit.contrib.records.admin_site.access import AdminAccess

__all__ = ["AdminAccess"]
