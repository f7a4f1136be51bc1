from argparse import ArgumentParser
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.utils import timezone

from agentenkit.actions import pruning, unsaved_files
from agentenkit.db.routers import on_primary
from agentenkit.memory import removals
from agentenkit.models.memory import PendingRemoval

MAX_DAYS = 36_500


class Command(BaseCommand):
    help = "Delete old threads with their files, old sent events, expired counters and dead workers."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--days", type=int, required=True, help="Keep what changed within so many days.")
        parser.add_argument("--audit-days", type=int, help="Also empty the content of older audit records.")
        parser.add_argument("--batch-size", type=int, default=pruning.BATCH, help="Rows between two lines of progress.")
        parser.add_argument("--dry-run", action="store_true", help="Count, and delete nothing.")

    @on_primary()
    def handle(self, *, days: int, audit_days: int | None, batch_size: int, dry_run: bool, **options: Any) -> None:
        self.verbosity, self.dry_run = options["verbosity"], dry_run
        for option, value in [("--days", days), ("--audit-days", audit_days or 0)]:
            if not 0 <= value <= MAX_DAYS:
                raise CommandError(f"{option} must be from 0 to {MAX_DAYS}.")
        if batch_size < 1:
            raise CommandError("--batch-size must be 1 or more.")
        before = timezone.now() - timedelta(days=days)
        for name, rows in pruning.prunable(before).items():
            self.delete(name, rows.count(), pruning.prune(rows, batch_size))
        orphans = list(pruning.orphans())
        self.delete("threads about a deleted subject", len(orphans), pruning.delete_threads(orphans, batch_size))
        if audit_days is not None:
            records = pruning.old_audit_content(timezone.now() - timedelta(days=audit_days))
            self.delete("contents of audit records", records.count(), pruning.prune(records, batch_size))
        if not dry_run:
            pruning.forget_deleted_threads(before)
            removals.retry()
            unsaved_files.delete()
        if pending := PendingRemoval.objects.count():
            self.stderr.write(f"Deleted memories that their store has yet to remove: {pending}.")

    def delete(self, name: str, total: int, batches: Iterable[int]) -> None:
        """`batches` deletes as it is read."""
        self.report(f"{name}: {total} to delete")
        done = 0
        for count in [] if self.dry_run else batches:
            done += count
            self.report(f"{name}: {done} of {total} deleted")

    def report(self, line: str) -> None:
        if self.verbosity:
            self.stdout.write(line)
            self.stdout.flush()
