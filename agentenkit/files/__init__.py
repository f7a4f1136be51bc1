"""Reads documents, text files and images. A file's kind follows from its bytes, never from its name."""

from agentenkit.files.problems import Unreadable
from agentenkit.files.reading import to_text

__all__ = ["Unreadable", "to_text"]
