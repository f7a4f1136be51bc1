"""What an agent's class says, and how much of it a version may replace."""

import re
from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.utils import translation
from django.utils.translation import gettext as _

from agentenkit import Agent, Refused
from agentenkit.contrib.evals.models import Version
from agentenkit.definitions.agents import registry

# Those of str.format, Django's templates, the % operator and string.Template.
PLACEHOLDER = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{[\w.\[\]!:]*\}|%(?:\(\w+\))?[sd]\b|\$[A-Za-z_]\w*")


def normalized(text: str) -> str:
    """As a browser's form returns it."""
    return re.sub(r"\r\n?", "\n", text).strip()


def instructions_of(agent: type[Agent]) -> str:
    # They may be a lazy translation, which must not seem to change with the operator's language.
    with translation.override(settings.LANGUAGE_CODE):
        return normalized(str(agent.instructions))


def model_choices(agent: type[Agent]) -> list[str]:
    """Empty if the code chooses, since `get_model` may hold a rule such as where a tenant's data may be sent."""
    configured = getattr(settings, "AGENTENKIT", {}).get("MODELS", {})
    return [] if agent.overrides("get_model") else [alias for alias in agent.models if alias in configured]


def lacks_model(agent: type[Agent], version: Version) -> bool:
    return bool(version.model) and version.model not in model_choices(agent)


def changed_under(agent: type[Agent], version: Version) -> bool:
    return version.instructions is not None and version.code_instructions != instructions_of(agent)


def placeholders_in(agent: type[Agent], text: str) -> list[str]:
    """Those that `get_instructions` may fill in the code's text, and that would stay unfilled in this one."""
    own = PLACEHOLDER.findall(instructions_of(agent)) if agent.overrides("get_instructions") else []
    return [each for each in dict.fromkeys(own) if each in text]


def check(agent: type[Agent], version: Version) -> None:
    """Raise `Refused` if the version would not work as it reads."""
    if lacks_model(agent, version):
        raise Refused(_("The model “%s” is not on offer for this agent.") % version.model, reason="invalid")
    if unfilled := placeholders_in(agent, version.instructions or ""):
        message = _("A version is plain text, so nothing would fill in %s. Remove that, or ask a developer to move it.")
        raise Refused(message % ", ".join(unfilled), reason="invalid")


def override_of(agent: type[Agent], version: Version | None) -> dict[str, Any]:
    """For `Run.overrides`. A model that is no longer on offer is left to the code."""
    if version is None:
        return {}
    model = {"model": version.model} if version.model and not lacks_model(agent, version) else {}
    return model | ({} if version.instructions is None else {"instructions": version.instructions})


def with_included(names: Iterable[str]) -> set[str]:
    """These agents, and the members and subagents that their classes list, at any depth."""
    found, todo = set(), [registry[name] for name in names if name in registry]
    while todo:
        if (agent := todo.pop()).name not in found:
            found.add(agent.name)
            listed = [*agent.tools, *getattr(agent, "agents", ())]
            todo += [each for each in listed if isinstance(each, type) and issubclass(each, Agent)]
    return found


def entry_points(name: str) -> list[str]:
    """The agent and those that include it. Those that people can start come first."""
    including = [each for each in sorted(registry) if name in with_included([each])]
    return sorted(including, key=lambda each: (not registry[each].access, each != name))
