from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from django.core.management.base import BaseCommand, CommandError
from django.utils.translation import gettext as _

from agentenkit import llm
from agentenkit.conf import config
from agentenkit.health import probes


class Check(NamedTuple):
    name: str
    probe: Callable[[], str]
    # For a failure that has no hint of its own.
    hint: str


def services() -> Iterator[Check]:
    yield Check(_("database"), probes.try_database, _("Start the database, or correct DATABASES."))
    yield Check(_("broker"), probes.try_broker, _("Start the broker, or correct CELERY_BROKER_URL."))
    yield Check(_("channel layer"), probes.try_channel_layer, _("Start its Redis, or correct CHANNEL_LAYERS."))
    yield Check(_("workers"), probes.try_workers, _("Workers report to the database, so mend that first."))


def models() -> Iterator[Check]:
    hint = _("Check the model's BASE_URL, and that this machine can reach the provider.")
    for alias, first in config().models.items():
        # A fallback that is an alias has a check of its own.
        own = [config().fallback(given) for given in first.fallbacks if given not in list(config().models)]
        llm.warm([first, *own])
        yield Check(_("model %s") % alias, partial(probes.try_model, alias, first), hint)
        for model in own:
            yield Check(_("fallback of %s") % alias, partial(probes.try_model, alias, model), hint)


class Command(BaseCommand):
    help = "Tries the database, broker, channel layer, workers and each model, and says what to fix."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--timeout", type=float, default=10, help="Seconds to wait for each. Default: 10.")
        parser.add_argument("--skip-models", action="store_true", help="Call no model. Each call costs a few tokens.")

    def handle(self, *args: Any, timeout: float, skip_models: bool, **options: Any) -> None:
        checks = [*services(), *([] if skip_models else models())]
        if failed := [check.name for check in checks if not self.passes(check, timeout)]:
            raise CommandError(_("Not working: %s.") % ", ".join(failed))

    def passes(self, check: Check, timeout: float) -> bool:
        try:
            found = probes.start(check.probe).result(timeout)
        except Exception as error:
            silence = _("No answer within %g s.") % timeout if isinstance(error, TimeoutError) else repr(error)
            cause = " ".join(str(error).split()) or silence
            hint = error.hint if isinstance(error, probes.ProbeFailed) else check.hint
            self.stdout.write(f"{self.style.ERROR('FAIL')}  {check.name}: {cause}\n      {hint}")
            return False
        self.stdout.write(f"{self.style.SUCCESS('ok')}    {check.name}: {found}")
        return True
