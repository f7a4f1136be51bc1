"""Search in the site's own documents, by keywords and by meaning."""

from agentenkit.contrib.knowledge.base import Knowledge
from agentenkit.contrib.knowledge.hits import Hit

__all__ = ["Hit", "Knowledge"]
