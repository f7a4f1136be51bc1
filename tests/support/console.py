"""What the tests of the admin, of moderation and of data share."""

from django.apps import apps
from django.urls import reverse

from agentenkit import Policy, actions
from agentenkit.engine.inline import drive
from agentenkit.models import Thread
from tests.support.models import script
from tests.support.users import make_user

VIEW = [f"agentenkit.view_{name}" for name in ("thread", "run", "toolcall", "auditrecord")]
READ, MODERATE, DELETE = "agentenkit.read_transcript", "agentenkit.moderate_thread", "agentenkit.delete_thread"
TENANTS = "tests.support.console.TenantPolicy"


class TenantPolicy(Policy):
    def moderated(self, user):
        return Thread.objects.filter(scope=user.last_name)


def make_operator(*more, without=(), **fields):
    permissions = [each for each in [*VIEW, READ, MODERATE, DELETE, *more] if each not in without]
    return make_user(*permissions, is_staff=True, **fields)


def url(name, *args):
    return reverse(f"admin:agentenkit_{name}", args=args)


def talk(user, *steps, said="", **options):
    """Send a message that scripts the model, and drive its run until it ends or waits."""
    options = options if "thread_id" in options else {"agent": "console-clerk", **options}
    run = actions.send(user, f"{said} {script(*steps)}".strip(), **options)
    drive(run)
    return run


def places_of(text):
    """Every column of the app's tables that holds this text."""
    return {
        f"{model.__name__}.{name}"
        for model in apps.get_app_config("agentenkit").get_models()
        if not model._meta.proxy
        for row in model.objects.values()
        for name, value in row.items()
        if text in str(value)
    }
