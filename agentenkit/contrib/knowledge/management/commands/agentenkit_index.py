import logging
import math
import time
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from agentenkit.background import on_primary
from agentenkit.contrib.knowledge import updating
from agentenkit.contrib.knowledge.base import Knowledge, registry
from agentenkit.contrib.knowledge.models import Index
from agentenkit.contrib.knowledge.status import failures, status_of
from agentenkit.embeddings import EmbeddingFailed

logger = logging.getLogger(__name__)

PROGRESS_SECONDS = 2
MAX_LISTED = 20
PHASES = {
    "waiting": "waiting for another process that is indexing",
    "rows": "{done:,} of {total:,} rows checked",
    "vectors": "{done:,} of {total:,} passages embedded",
}


class Command(BaseCommand):
    help = "Brings the indexes of the Knowledge classes up to date. If interrupted, it keeps what it has done."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("names", nargs="*", help="Only these indexes.")
        parser.add_argument("--prune", action="store_true", help="Delete the indexes that no class has any more.")

    @on_primary()
    def handle(self, *, names: list[str], prune: bool, verbosity: int, **options: Any) -> None:
        self.quiet = not verbosity
        if unknown := [name for name in names if name not in registry]:
            raise CommandError(
                f"No Knowledge class is named {unknown[0]!r}. There are: {', '.join(registry) or 'none'}."
            )
        if not registry:
            self._say("There is no Knowledge class. Define one in an app's agents.py or knowledge.py.")
        try:
            problems = [problem for name in names or list(registry) if (problem := self._try(registry[name]()))]
        except KeyboardInterrupt:
            raise CommandError(
                "Interrupted. Run it again to go on, or leave it to the workers.", returncode=130
            ) from None
        for index in updating.unused(Index.objects.all()):
            if prune:
                updating.remove_index(index)
            self._say(f"{index} ({index.model}): " + ("deleted." if prune else "has no class. --prune deletes it."))
        if problems:
            raise CommandError("\n".join(problems))

    def _try(self, knowledge: Knowledge) -> str:
        """One index's failure does not keep the others from being updated."""
        try:
            self._update(knowledge)
        except EmbeddingFailed as error:
            return f"{knowledge.name}: its keywords are up to date, but its embedder failed: {error}"
        except Exception as error:
            logger.exception("The index %r cannot be updated.", knowledge.name)
            return f"{knowledge.name}: {error!r}"
        return ""

    def _update(self, knowledge: Knowledge) -> None:
        name = knowledge.name
        shown: dict[str, float] = {}

        def report(progress: updating.Progress) -> None:
            if time.monotonic() - shown.get(progress.phase, -math.inf) >= PROGRESS_SECONDS:
                shown[progress.phase] = time.monotonic()
                self._say(f"{name}: {PHASES[progress.phase].format(**vars(progress))}")

        done, status = updating.update(knowledge, report), status_of(knowledge)
        self._say(
            f"{name}: {status.indexed:,} rows indexed in {status.passages:,} passages, {status.failed:,} failed. "
            f"Now: {done.changed:,} rows read, {done.removed:,} removed, {done.embedded:,} passages embedded."
        )
        if status.left_out:
            self._say(
                f"{name}: {status.left_out:,} rows are left out, as nobody may find them. See get_indexed_queryset."
            )
        for each in failures(done.index)[:MAX_LISTED]:
            self.stderr.write(f"{name}: row {each.key}: {each.error or 'The embedder refused a passage.'}")

    def _say(self, line: str) -> None:
        if not self.quiet:
            self.stdout.write(line)
            self.stdout.flush()
