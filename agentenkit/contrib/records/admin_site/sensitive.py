"""What an agent is not offered, though the admin shows it: secrets, and the means to grant permissions."""

import re
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group, Permission
from django.db import models
from django.db.models import Model

SECRET_NAME = re.compile(
    r"password|passwd|passphrase|passcode|secret|credential|apikey|token(?!s|iz)"
    r"|(^|_)(pass|pwd|pin|salt|hash|digest|t?otp|jwt|dsn|cvv|cvc|tokens)\d*($|_)"
    r"|(api|access|private|session|signing|encryption|auth|activation|confirmation|license|hashed)_key|session_data"
    r"|(recovery|backup|reset|verification|activation|auth)_code"
)
SECRET_MODEL = re.compile(
    r"(token|tokenproxy|apikey|credentials?|authenticator|emailconfirmation)$|^(otp_\w+|oauth2_provider)\."
)
# These decide who can log in as whom.
LOGIN_MODEL = re.compile(r"^(account\.emailaddress|socialaccount\.|social_django\.)")
RANK_NAME = re.compile(r"^(is|can)_|role|perm|group|admin|staff|access|e_?mail|phone|mobile")
NEVER_SECRET = (models.BooleanField, models.DateField, models.DurationField)


def is_secret(field: Any) -> bool:
    if field.is_relation:
        target = field.target_field if isinstance(field, models.ForeignKey) else field.related_model._meta.pk
        return is_secret(target)
    # A number such as `input_tokens` or `first_pass` is no secret.
    if isinstance(field, NEVER_SECRET) or (isinstance(field, models.IntegerField) and field.name != "pin"):
        return False
    if field.name == "key" and SECRET_MODEL.search(field.model._meta.label_lower):
        return True
    return bool(SECRET_NAME.search(field.name.lower())) or "encrypt" in type(field).__name__.lower()


def is_withheld(model: type[Model]) -> bool:
    """The app's own rows hold other people's conversations, and the approvals that an agent waits for."""
    options = (model._meta.concrete_model or model)._meta
    own = options.app_config.name.partition(".")[0] == "agentenkit"
    return own or is_secret(options.pk) or bool(SECRET_MODEL.search(options.label_lower))


def holds_grants(model: type[Model]) -> bool:
    """Whether writing any of its rows could give someone a permission or a login."""
    targets = {field.related_model for field in model._meta.fields if field.is_relation}
    return (
        issubclass(model, Group | Permission)
        or Permission in targets
        or (not is_user(model) and any(field.related_model is Permission for field in model._meta.many_to_many))
        or (
            targets == {get_user_model(), Group}
            and all(field.is_relation or field.primary_key for field in model._meta.fields)
        )
        or bool(LOGIN_MODEL.search(model._meta.label_lower))
    )


def is_user(model: type[Model]) -> bool:
    return issubclass(model, get_user_model())


def grants(model: type[Model], name: str, field: Any) -> bool:
    """Whether setting a form's field could give someone a permission, or an account by way of a password reset."""
    chooses = getattr(getattr(field, "queryset", None), "model", None)
    if chooses and issubclass(chooses, Permission):
        return True
    joins = bool(chooses and holds_grants(chooses))
    if is_user(model):
        logins = (getattr(model, "USERNAME_FIELD", ""), getattr(model, "EMAIL_FIELD", ""))
        # The form lets `is_active` be turned off only.
        return name != "is_active" and (name in logins or joins or bool(RANK_NAME.search(name)))
    # A profile's form may have fields that it saves on the user.
    return name in ("is_staff", "is_superuser") or (joins and name not in _own_names(model))


def _own_names(model: type[Model]) -> set[str]:
    return {field.name for field in model._meta.get_fields()}
