"""Cases, and evaluations that try an agent on them."""

from agentenkit.contrib.evals.functions import expectation

__all__ = ["expectation"]
