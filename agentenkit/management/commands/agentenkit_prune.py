from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.utils import timezone

from agentenkit.actions import pruning

MAX_DAYS = 36_500


class Command(BaseCommand):
    help = "Delete old threads with their files, old sent events, expired counters and dead workers."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--days", type=int, required=True, help="Keep what changed within so many days.")
        parser.add_argument("--batch-size", type=int, default=pruning.BATCH, help="Rows between two lines of progress.")
        parser.add_argument("--dry-run", action="store_true", help="Count, and delete nothing.")

    def handle(self, *, days: int, batch_size: int, dry_run: bool, verbosity: int, **options: Any) -> None:
        if not 0 <= days <= MAX_DAYS:
            raise CommandError(f"--days must be from 0 to {MAX_DAYS}.")
        if batch_size < 1:
            raise CommandError("--batch-size must be 1 or more.")
        for name, rows in pruning.prunable(timezone.now() - timedelta(days=days)).items():
            total, done = rows.count(), 0
            self.report(f"{name}: {total} to delete", verbosity)
            for count in [] if dry_run else pruning.prune(rows, batch_size):
                done += count
                self.report(f"{name}: {done} of {total} deleted", verbosity)

    def report(self, line: str, verbosity: int) -> None:
        if verbosity:
            self.stdout.write(line)
            self.stdout.flush()
