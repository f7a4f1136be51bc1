"""What the tests of versions share."""

from django.urls import reverse

from agentenkit.contrib.evals.versions import access, publishing, releases
from agentenkit.testing import ScriptedModel
from tests.support.console import make_operator

MODELS = {
    alias: {"MODEL": "openai:x", "OPTIONS": {"user": alias}, "PRICES": {"INPUT": 1, "OUTPUT": 1}}
    for alias in ("default", "smart")
}


def make_publisher(**fields):
    return make_operator(access.PUBLISH, *access.EVALUATE, **fields)


def publish(operator, agent, instructions, *, scope="", share=100, **fields):
    version = publishing.save_draft(operator, agent.name, scope, instructions, **fields)
    publishing.publish(operator, version, seen=seen(agent, scope), share=share)
    return version


def seen(agent, scope=""):
    return releases.current(agent.name, scope).number


def told(agent, **options):
    """The instructions that a new run's model gets."""
    with ScriptedModel("Hello") as model:
        agent.run("Hi", **options)
    return model.requests[0].instructions


def page(name, *args, **query):
    return reverse(f"admin:agentenkit_evals_version_{name}", args=args, query=query)
