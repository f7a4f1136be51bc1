"""The HTML of an entry while it grows, with links for the numbers that it cites."""

from agentenkit.feed.entries import Entry, with_cited
from agentenkit.models import Thread
from agentenkit.ui import citations
from agentenkit.ui.incremental_markdown import BLOCK, IncrementalMarkdown, Patch
from agentenkit.utils import citation_markers

# A marker that ends in new text begins at most this far before it.
MARKER_CHARS = 250
# A look-up parses all of the text. After this many that found nothing, the stored answer brings the other links.
MAX_MISSES = 50


class StreamingEntry:
    """Making one may query, and so may `cites_more` when `may_cite_more` is true."""

    def __init__(self, entry: Entry, thread: Thread) -> None:
        self.thread, self.markdown, self.misses = thread, IncrementalMarkdown(), 0
        self.sources = entry.sources or with_cited(entry, thread).sources

    def may_cite_more(self, entry: Entry) -> bool:
        count, seen = self.thread.source_count, self.markdown.seen
        if not count or entry.kind != "text" or self.misses >= MAX_MISSES:
            return False
        markers = citation_markers.anywhere(entry.text, max(seen - MARKER_CHARS, 0))
        numbers = {number for each in markers if each.end > seen for number in each.numbers if number <= count}
        return not numbers <= {source.number for source in self.sources}

    def cites_more(self, entry: Entry) -> bool:
        if not self.may_cite_more(entry):
            return False
        found = {source.number for source in with_cited(entry, self.thread).sources}
        missed = found <= {source.number for source in self.sources}
        self.misses += missed
        return not missed

    def grow(self, entry: Entry) -> list[Patch]:
        # A patch inside a block of code has no tag that says so.
        in_code = self.markdown.in_code
        return [
            Patch(mark, html if in_code and mark != BLOCK else citations.linked(html, self.sources, entry.id))
            for mark, html in self.markdown.grow(entry.text)
        ]
