"""General helpers that do not depend on agents."""
