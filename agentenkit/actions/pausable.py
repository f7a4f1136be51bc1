"""The names that can be paused. A pause of a misspelt name would stop nothing."""

from difflib import get_close_matches

from django.utils.translation import gettext as _

from agentenkit.definitions.agents import Agent, registry
from agentenkit.definitions.tools import NAME, Tool
from agentenkit.errors import Refused
from agentenkit.models import Pause, Step


def check(kind: str, name: str) -> None:
    known = set(registry) if kind == Pause.Kind.AGENT else _declared_tools() if kind == Pause.Kind.TOOL else set()
    if name in known or (kind == Pause.Kind.TOOL and _was_offered(name)):
        return
    message = _("There is no agent or tool of that name.")
    if similar := get_close_matches(name.lower(), known, n=1):
        message += " " + _("Did you mean “%s”?") % similar[0]
    raise Refused(message, reason="invalid")


def _declared_tools() -> set[str]:
    tools = [tool for agent in registry.values() for tool in agent.tools]
    return {
        tool.name for tool in tools if isinstance(tool, Tool) or (isinstance(tool, type) and issubclass(tool, Agent))
    }


def _was_offered(name: str) -> bool:
    """The tools of a toolset, an MCP server or a page are known only from the requests that offered them."""
    return bool(NAME.fullmatch(name)) and Step.objects.filter(request__tools__regex=f'"{name}"').exists()
