from agentenkit.contrib.knowledge.models.index import Change, Document, Index, Passage, VectorSet
from agentenkit.contrib.knowledge.models.search import Keywords, Vector

__all__ = ["Change", "Document", "Index", "Keywords", "Passage", "Vector", "VectorSet"]
