from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.core.management.base import CommandError

from agentenkit.definitions.context import User

HELP = "What the user logs in with, such as a user name or an e-mail address."


def user_named(name: str) -> User:
    model = get_user_model()
    try:
        return model._base_manager.get(**{model.USERNAME_FIELD: name})
    except (ObjectDoesNotExist, ValidationError, ValueError):
        raise CommandError(f"No user has the {model.USERNAME_FIELD} {name!r}.") from None
