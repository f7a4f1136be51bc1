from agentenkit.contrib.knowledge.models.index import Change, Document, Index, Passage, VectorSet

__all__ = ["Change", "Document", "Index", "Passage", "VectorSet"]
