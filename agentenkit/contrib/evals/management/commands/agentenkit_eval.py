import json
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.core.management.base import BaseCommand, CommandError

from agentenkit import Refused
from agentenkit.background import on_primary
from agentenkit.contrib.evals import evaluations, jsonl
from agentenkit.contrib.evals.inline import evaluate
from agentenkit.contrib.evals.models import Evaluation

MAX_CONCURRENCY = 64


class Command(BaseCommand):
    help = "Try an agent on cases, without effects. Exits with 0 if every case passes, and with 1 if not."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("agent", metavar="AGENT")
        parser.add_argument("--cases", metavar="FILE", help="JSON Lines. By default, the agent's saved cases.")
        parser.add_argument("--model", metavar="ALIAS", default="", help="Use it in place of the agent's model.")
        parser.add_argument("--instructions", metavar="FILE", help="Use them in place of the agent's instructions.")
        parser.add_argument("--repeat", metavar="N", type=int, default=1, help="A case must then pass N times.")
        parser.add_argument("--json", action="store_true", help="Print the results as JSON.")
        parser.add_argument("--max-cost", type=float, help=f"In CURRENCY. Default: {evaluations.DEFAULT_MAX_COST}.")
        parser.add_argument("--user", help="The user name of whoever sends the prompts of --cases.")
        parser.add_argument("--concurrency", metavar="N", type=int, default=4, help="Runs at once. Default: 4.")

    @on_primary()
    def handle(self, *, agent: str, cases: str | None, instructions: str | None, **options: Any) -> None:
        if not 1 <= options["concurrency"] <= MAX_CONCURRENCY:
            raise CommandError(f"--concurrency must be 1 to {MAX_CONCURRENCY}.")
        try:
            specs = None if cases is None else jsonl.read(_read(cases))
            text = None if instructions is None else _read(instructions).decode("utf-8-sig").strip()
        except jsonl.BadCases as error:
            raise CommandError("\n".join([f"{cases} cannot be used.", *error.problems])) from None
        except UnicodeDecodeError:
            raise CommandError(f"{instructions} is not text in UTF-8.") from None
        try:
            report = evaluate(
                agent,
                specs,
                instructions=text,
                user=options["user"] and _user_named(options["user"]),
                on_progress=self.show_progress,
                **{name: options[name] for name in ("model", "repeat", "max_cost", "concurrency")},
            )
        except Refused as refusal:
            raise CommandError(refusal.message) from None
        if self.stderr.isatty():
            self.stderr.write("\r\x1b[K", str, ending="")
        self.stdout.write(json.dumps(report.as_dict()) if options["json"] else str(report))
        if not report.all_passed:
            raise CommandError(f"Cases that did not pass: {report.failed}.")

    def show_progress(self, evaluation: Evaluation) -> None:
        if self.stderr.isatty():
            counts = evaluation.counts()
            self.stderr.write(f"\r{counts.ended} of {counts.total}", str, ending="")


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise CommandError(f"{path} cannot be read: {error.strerror}.") from None


def _user_named(name: str) -> Any:
    try:
        return get_user_model()._default_manager.get_by_natural_key(name)
    except (ObjectDoesNotExist, ValidationError, ValueError):
        raise CommandError(f"There is no user {name!r}.") from None
