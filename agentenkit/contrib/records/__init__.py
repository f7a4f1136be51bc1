"""Tools that find, summarise and change the rows of the site's own models."""

from agentenkit.contrib.records.access import ModelAccess
from agentenkit.contrib.records.toolset import Records

__all__ = ["ModelAccess", "Records"]
