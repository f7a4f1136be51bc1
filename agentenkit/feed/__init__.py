"""Following a thread. HTML, JSON and AG-UI are three renderings of what this package gives.

`snapshot` reads a thread once. A `Follower` goes on from a cursor, with one `catch_up` for each poll, and `follow`
drives one for as long as a socket or stream lasts.
"""

from agentenkit.feed.cursor import Cursor
from agentenkit.feed.entries import Entry, Page, page_of
from agentenkit.feed.follower import Follower, snapshot
from agentenkit.feed.hub import in_reader_thread, watch
from agentenkit.feed.status import Pending, Status, pending_of
from agentenkit.feed.streaming import follow, poll
from agentenkit.feed.updates import Custom, Delta, Gone, Happened, Snapshot, Update
