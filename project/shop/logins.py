from typing import Any

from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import User
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

PASSWORD = "demo"  # noqa: S105
ROLES = {
    "customer": _("has orders, and chats with the support desk"),
    "manager": _("approves large refunds"),
    "developer": _("replies to the technician's questions"),
    "operator": _("takes over chats, and watches runs in the admin"),
}


class SampleLogins(ModelBackend):
    """The sample users have no password in the database. Only this backend, which `make demo` turns on, admits them."""

    def authenticate(
        self, request: HttpRequest | None, username: str | None = None, password: str | None = None, **kwargs: Any
    ) -> User | None:
        if username in ROLES and password == PASSWORD:
            user = User.objects.filter(username=username, is_active=True).first()
            if user and not user.has_usable_password():
                return user
        return super().authenticate(request, username, password, **kwargs)
