from agentenkit.contrib.evals.models.case import Case

__all__ = ["Case"]
