import json
import time

from django.contrib.auth.models import User
from django.core.management import BaseCommand

from agentenkit.definitions.agents import registry
from agentenkit.engine.inline import drive


class Command(BaseCommand):
    help = "Times Agent.run() on each of a JSON list of [agent, prompt], and prints the seconds as a JSON list."

    def add_arguments(self, parser):
        parser.add_argument("jobs", type=json.loads)

    def handle(self, *, jobs, **options):
        user = User.objects.earliest("pk")
        return json.dumps([self.time(registry[agent], prompt, user) for agent, prompt in jobs])

    def time(self, agent, prompt, user):
        began = time.perf_counter()
        run = agent.run(prompt, user=user)
        if run.active:
            began = time.perf_counter()
            for call in run.calls.filter(status="waiting"):
                call.respond(user)
            drive(run)
        took = time.perf_counter() - began
        assert run.text.endswith("THEEND"), (run.status, run.error)
        return took
