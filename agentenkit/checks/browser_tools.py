"""A page offers its tools to the agent that the chat is with, and each agent within must take them too."""

from typing import Any

from django.core.checks import CheckMessage, Warning

from agentenkit.checks.agents import agents_within
from agentenkit.definitions.agents import Agent, Network, declared

HINT = "Set browser_tools both on the agent that the chat is with, and on those within it that use the page's tools."


def check_browser_tools(**kwargs: Any) -> list[CheckMessage]:
    within = {agent: _all_within(agent) for agent in declared}
    found: list[CheckMessage] = []
    for agent in (agent for agent in declared if agent.browser_tools):
        around = [other for other in declared if other is not agent and agent in within[other]]
        if around and not agent.access and not any(other.browser_tools for other in around):
            message = f"{agent.name!r} gets no browser tools, since {around[-1].name!r} takes none."
            found.append(Warning(message, hint=HINT, id="agentenkit.W101"))
        if issubclass(agent, Network) and not any(member.browser_tools for member in within[agent]):
            message = f"The network {agent.name!r} takes browser tools, but none of its agents does."
            found.append(Warning(message, hint=HINT, id="agentenkit.W102"))
    return found


def _all_within(agent: type[Agent]) -> set[type[Agent]]:
    found: set[type[Agent]] = set()
    level = {agent}
    while level := {inner for outer in level for inner in agents_within(outer)} - found:
        found |= level
    return found
