from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from agentenkit.actions import data
from agentenkit.db.routers import on_primary
from agentenkit.management import users


class Command(BaseCommand):
    help = "Erase a user's threads, files and memories for good. The account stays."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--user", required=True, help=users.HELP)
        parser.add_argument("--noinput", "--no-input", action="store_false", dest="interactive", help="Do not ask.")

    @on_primary()
    def handle(self, *, user: str, interactive: bool, **options: Any) -> None:
        found = users.user_named(user)
        if interactive and input(f"Erase all agent data of {user} for good? Type 'yes' to go on: ") != "yes":
            raise CommandError("Nothing was erased.")
        self.stdout.write(f"Erased the data of {user}. Threads deleted: {data.erase_user(found)}.")
