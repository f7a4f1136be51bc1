"""Who sees a thread's tokens, cost and context load: staff, unless `{% agent_chat %}` says otherwise.

The tag's choice travels in the chat's query string, so the choice to show them is signed.
"""

from django.core.signing import Signer
from django.utils.crypto import constant_time_compare

from agentenkit.definitions.context import User

HIDDEN = "no"


def token_for(user: User, agent: str, shown: bool | None) -> str:
    if shown is None:
        return ""
    # A visitor has no key until their first message, so all visitors get the same token.
    return Signer(salt=__name__).signature(f"{agent} {user.pk}") if shown else HIDDEN


def can_see(user: User, agent: str, token: str) -> bool:
    if token == HIDDEN:
        return False
    return getattr(user, "is_staff", False) or (
        bool(token) and constant_time_compare(token, token_for(user, agent, True))
    )
