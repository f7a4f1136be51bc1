import uuid
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from agentenkit.actions import data, exports
from agentenkit.db.routers import on_primary
from agentenkit.management import users
from agentenkit.models import Thread


class Command(BaseCommand):
    help = "Write a thread, or all of a user's data, as JSON or Markdown."

    def add_arguments(self, parser: ArgumentParser) -> None:
        what = parser.add_mutually_exclusive_group(required=True)
        what.add_argument("--thread", type=uuid.UUID, help="A thread's id.")
        what.add_argument("--user", help=users.HELP)
        parser.add_argument("--format", choices=exports.WRITERS, default="json")
        parser.add_argument("--output", type=Path, help="A new file, in place of the standard output.")

    @on_primary()
    def handle(self, *, thread: uuid.UUID | None, user: str | None, output: Path | None, **options: Any) -> None:
        try:
            if user is None:
                pieces = data.export_thread(thread, options["format"])
            else:
                pieces = data.export_user(users.user_named(user), options["format"])
        except Thread.DoesNotExist:
            raise CommandError(f"No thread has the id {thread}.") from None
        if output is None:
            for piece in pieces:
                self.stdout.write(piece, ending="")
            return
        try:
            with Path(output).open("x", encoding="utf-8", newline="") as file:
                file.writelines(pieces)
        except OSError as error:
            raise CommandError(error) from None
