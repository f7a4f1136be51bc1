"""Divides something that is limited, such as threads or connections, so that no one group can take all of it."""

import math
from collections import Counter
from collections.abc import Sequence

# Each group is a part of the one before it, as a person is of a tenant.
Groups = Sequence[str]

# The part of what others leave free that one group may take.
SHARE = 3 / 4


class Shares:
    """Counts what is in use. The caller does the locking."""

    def __init__(self) -> None:
        self.total = 0
        self.by_group: Counter[str] = Counter()

    def room(self, free: int, groups: Groups) -> int:
        """How many of the `free` ones a member of these groups may take."""
        for group in groups:
            held = self.by_group[group]
            free = math.ceil((held + free) * SHARE) - held
        return max(free, 0)

    def add(self, groups: Groups, count: int) -> None:
        self.total += count
        for group in groups:
            self.by_group[group] += count
            if not self.by_group[group]:
                del self.by_group[group]
