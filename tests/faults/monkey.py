"""Breaks one of a site's processes every few seconds, and restores it a little later."""

import signal
import time
from collections import Counter
from functools import partial

from tests.faults.fleets import LEASE


def crash(postgres):
    """An immediate shutdown, after which it must replay its log."""
    postgres.popen.send_signal(signal.SIGQUIT)
    postgres.wait()


class Monkey:
    def __init__(self, site, random):
        self.site, self.random = site, random
        self.faults = Counter()
        # For each process: a check for whether to restore it yet, and the function that does.
        self.broken = {}
        self.deck = []

    def shuffle(self):
        """Every fault comes up before any comes again, so a short run sees many kinds."""
        self.deck = [("worker", how) for how in ("kill", "freeze", "terminate") for _ in range(3)]
        self.deck += [("postgres", "stop"), ("postgres", "crash"), ("web", "kill")]
        self.deck += [("redis", "kill"), ("redis", "freeze"), ("redis", "flush")]
        self.random.shuffle(self.deck)

    def play(self, going_on):
        strike_at = time.monotonic() + 1
        while going_on():
            if time.monotonic() >= strike_at and self.strike():
                strike_at = time.monotonic() + self.random.uniform(2, 4)
            self.mend()
            time.sleep(0.05)
        while self.broken:
            self.mend()
            time.sleep(0.05)

    def strike(self):
        if not self.deck:
            self.shuffle()
        kind, how = self.deck[-1]
        candidates = self.site.workers if kind == "worker" else [getattr(self.site, kind)]
        sound = [each for each in candidates if each not in self.broken]
        if not sound or self.starting():
            return False
        victim, mend_at = self.random.choice(sound), time.monotonic() + self.random.uniform(0, 2 * LEASE)
        if how == "crash":
            crash(victim)
        else:
            getattr(victim, how)()
        if how == "freeze":
            self.broken[victim] = lambda: time.monotonic() > mend_at + 1, victim.thaw
        elif how != "flush":
            # A worker comes back at once, as under a supervisor.
            away = mend_at if kind in ("postgres", "redis") else 0
            self.broken[victim] = (
                lambda: not victim.alive and time.monotonic() > away,
                partial(victim.start, wait=False),
            )
        self.faults[f"{kind} {how}"] += 1
        self.deck.pop()
        return True

    def starting(self):
        """On a slow machine, faults that came faster than processes start would leave nothing running."""
        site = self.site
        return any(each not in self.broken and not each.is_ready() for each in [site.web, site.postgres, *site.workers])

    def mend(self):
        for victim, (is_due, mend) in list(self.broken.items()):
            if is_due():
                mend()
                del self.broken[victim]
