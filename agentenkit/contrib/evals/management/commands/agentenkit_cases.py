import sys
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from agentenkit import Refused
from agentenkit.background import on_primary
from agentenkit.contrib.evals import editing
from agentenkit.contrib.evals.models import Case


class Command(BaseCommand):
    help = "Exports an agent's cases to a JSON Lines file, or imports them from one."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("action", choices=["export", "import"])
        parser.add_argument("agent")
        parser.add_argument("file", nargs="?", default="-", help="By default, standard output or input.")
        parser.add_argument("--scope", default="", help="The tenant whose cases they are.")

    def handle(self, *args: Any, action: str, agent: str, file: str, scope: str, **options: Any) -> None:
        try:
            with on_primary():
                (self.export if action == "export" else self.load)(agent, scope, file)
        except Refused as refusal:
            raise CommandError(f"Nothing was {action}ed.\n{refusal.message}") from None
        except OSError as error:
            raise CommandError(f"{file}: {error.strerror}") from None

    def export(self, agent: str, scope: str, file: str) -> None:
        text = "".join(editing.export_cases(Case.objects.filter(agent=agent, scope=scope, listed=True)))
        if file != "-":
            Path(file).write_bytes(text.encode())
        elif hasattr(self.stdout, "buffer"):
            # In UTF-8 whatever the locale, since the output is usually redirected to a file.
            self.stdout.buffer.write(text.encode())
        else:
            self.stdout.write(text)

    def load(self, agent: str, scope: str, file: str) -> None:
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
        added, changed = editing.import_cases(data, agent, scope)
        self.stdout.write(f"Added {added} and changed {changed}.")
