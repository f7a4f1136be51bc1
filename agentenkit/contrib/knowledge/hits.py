from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from django.utils.translation import gettext as _

from agentenkit.utils.links import safe_link

if TYPE_CHECKING:
    from agentenkit.contrib.knowledge.base import Knowledge
    from agentenkit.contrib.knowledge.models import Passage


@dataclass(frozen=True)
class Hit:
    """A row that was found, with its best passage. The title and URL are the row's current ones."""

    instance: Any
    passage: "Passage"
    score: float
    knowledge: "Knowledge" = field(repr=False)

    @property
    def text(self) -> str:
        return self.passage.text

    @property
    def section(self) -> str:
        return self.passage.section

    @property
    def page(self) -> int | None:
        return self.passage.page

    @property
    def title(self) -> str:
        return str(self.knowledge.get_title(self.instance))

    @property
    def url(self) -> str:
        url = safe_link(str(self.knowledge.get_url(self.instance) or ""))
        parts = urlsplit(url)
        opens_at_page = self.page and parts.path.lower().endswith(".pdf") and not parts.fragment
        return f"{url}#page={self.page}" if opens_at_page else url

    @property
    def label(self) -> str:
        """The title, with the section or page."""
        page = _("page %d") % self.page if self.page else ""
        return " \u203a ".join(filter(None, [self.title, self.section, page]))
