from collections import Counter
from collections.abc import Callable, Collection, Iterator
from inspect import iscoroutinefunction
from typing import Any, TypeGuard

from django.core.checks import CheckMessage, Error
from django.core.exceptions import ImproperlyConfigured
from django.db.models.base import ModelBase
from django.utils.functional import Promise
from pydantic import BaseModel, PydanticUserError, ValidationError

from agentenkit import llm
from agentenkit.conf import config, describe
from agentenkit.definitions.agents import Agent, Network, declared, overridden_hooks, registry
from agentenkit.definitions.signatures import BIND_HINT
from agentenkit.definitions.tool_results import is_permission
from agentenkit.definitions.tools import NAME, Tool, Toolset
from agentenkit.transitions.budgets import budgets_of

# A check's number, what is wrong, and the hint.
Problem = tuple[int, str, str]


def check_agents(**kwargs: Any) -> list[CheckMessage]:
    try:
        config()
    except ImproperlyConfigured:
        return []
    return [
        Error(message, hint=hint, obj=f"{agent.__module__}.{agent.__qualname__}", id=f"agentenkit.E{number}")
        for agent in declared
        for number, message, hint in _problems(agent)
    ]


def _problems(agent: type[Agent]) -> list[Problem]:
    """The other checks rely on the attributes' types."""
    checks = (_identity, _hooks, _models, _tools, _state, _members)
    return list(_types(agent)) or [problem for check in checks for problem in check(agent)]


def _is_list(value: object) -> TypeGuard[Collection[Any]]:
    return isinstance(value, Collection) and not isinstance(value, str)


def agents_within(agent: type[Agent]) -> list[type[Agent]]:
    """Its members and the subagents that it declares."""
    lists = filter(_is_list, [getattr(agent, "agents", ()), agent.tools])
    return [item for items in lists for item in items if _is_agent(item)]


def _types(agent: type[Agent]) -> Iterator[Problem]:
    kinds: list[tuple[str, str, Callable[[Any], bool]]] = [
        ("a string", "name access model uploads queue", lambda value: isinstance(value, str)),
        ("a string", "description instructions", lambda value: isinstance(value, str | Promise | property)),
        ("a list", "tools agents models shared writable live_tools", _is_list),
        ("True, False or a list of names", "browser_tools", lambda value: isinstance(value, bool) or _is_list(value)),
        ("a whole number above 0", "max_steps max_turns", lambda value: isinstance(value, int) and value > 0),
        ("a model class", "subject_model", lambda value: value is None or isinstance(value, ModelBase)),
    ]
    for kind, names, fits in kinds:
        for name in names.split():
            if hasattr(agent, name) and not fits(getattr(agent, name)):
                hook = f" To work it out for each run, override get_{name}()." if hasattr(Agent, f"get_{name}") else ""
                yield 115, f"{name} has a value of the wrong kind.", f"Give {kind}.{hook}"


def _hooks(agent: type[Agent]) -> Iterator[Problem]:
    for name in overridden_hooks(agent):
        if iscoroutinefunction(getattr(agent, name)):
            yield 116, f"{name}() is async, so it would never run.", "Write it with `def`. Only tools may be async."


def _is_agent(item: object) -> bool:
    return isinstance(item, type) and issubclass(item, Agent)


def _identity(agent: type[Agent]) -> Iterator[Problem]:
    if not NAME.fullmatch(agent.name):
        yield 101, f"The name {agent.name!r} cannot be used.", "Use up to 64 ASCII letters, digits, _ and -."
    if registry.get(agent.name, agent) is not agent:
        yield 102, f"Two agents are named {agent.name!r}.", "Give each a name of its own: rows refer to it."
    if agent.access not in ("", "anyone", "users", "staff") and not is_permission(agent.access):
        yield 103, f"access is {agent.access!r}.", 'Use "anyone", "users", "staff" or a permission, "app.codename".'
    if agent.uploads not in ("", "anyone", "users"):
        yield 103, f"uploads is {agent.uploads!r}.", 'Use "users", "anyone", or "" for nobody.'
    try:
        budgets_of(agent)
    except ValidationError as error:
        yield 104, f"A budget is wrong. {describe(error)}", 'Write it as {"PER": "user", "TOKENS": 100_000}.'


def _models(agent: type[Agent]) -> Iterator[Problem]:
    # A subagent or member with no `access` of its own inherits its parent's model.
    inherits = not agent.access and any(agent in agents_within(other) for other in declared if other != agent)
    default = [] if inherits or agent.overrides("get_model") else ["default"]
    for alias in [*([agent.model] if agent.model else default), *agent.models]:
        if alias not in config().models:
            hint = f'Add it: AGENTENKIT = {{"MODELS": {{"{alias}": "anthropic:claude-sonnet-4-6"}}}}.'
            if ":" in str(alias):
                hint = f'Name an alias here, and set AGENTENKIT = {{"MODELS": {{"default": "{alias}"}}}}.'
            yield 105, f"The agent has no model: MODELS has no alias {alias!r}.", hint
        elif llm.only_embeds(model := config().models[alias]):
            yield 105, f"The agent's model {alias!r} only makes embeddings.", "Name the alias of a chat model."
        elif model.prices and model.prices.output is None:
            yield 105, f"The agent's model {alias!r} has no price for its output.", 'Add "OUTPUT" to its PRICES.'


def _tools(agent: type[Agent]) -> Iterator[Problem]:
    names: Counter[str] = Counter()
    toolsets: Counter[str] = Counter()
    for item in agent.tools:
        if isinstance(item, Tool) and item.needs_self and not item.is_method_of(agent):
            yield 106, f"The tool {item.name!r} is a method without an instance.", BIND_HINT
        elif isinstance(item, Tool) or _is_agent(item):
            names[getattr(item, "name", "")] += 1
        elif isinstance(item, type) or not isinstance(item, Toolset):
            yield 106, f"{getattr(item, '__name__', item)!r} is not a tool.", "Put @tool above its other decorators."
        elif name := getattr(item, "name", ""):
            toolsets[name] += 1
    for name, count in toolsets.items():
        if count > 1:
            yield 107, f"Two MCP servers or toolsets are named {name!r}.", "Give each a name of its own."
    for name, count in names.items():
        if count > 1:
            yield 107, f"Two tools are named {name!r}.", 'Rename one, or give it @tool(name="…").'


def _state(agent: type[Agent]) -> Iterator[Problem]:
    schemas = {}
    for attribute in ("state_model", "output_model"):
        model = getattr(agent, attribute)
        if model is not None and not (isinstance(model, type) and issubclass(model, BaseModel)):
            yield 108, f"{attribute} is not a pydantic model.", "Give a subclass of pydantic.BaseModel."
            return
        try:
            schemas[attribute] = model and model.model_json_schema()
        except PydanticUserError as error:
            problem = error.message.split(". ")[0]
            yield 108, f"{attribute} does not fit JSON: {problem}", "Use plain types. For a row, keep its key."
            return
    fields = agent.state_model.model_fields if agent.state_model else {}
    if "'format': 'password'" in str(schemas["state_model"]):
        yield 114, "The state has a secret field, which would be stored as asterisks.", "Keep secrets in your own rows."
    for name in set(agent.shared) - set(fields):
        yield 109, f"shared names {name!r}, which is no field of the state.", "Add it to the state_model."
    for name in set(agent.writable) - set(agent.shared):
        yield 109, f"{name!r} is writable but not shared.", "Add it to `shared`."
    for name in [name for name, field in fields.items() if field.is_required() and agent.access]:
        yield 110, f"The state's field {name!r} has no default.", "Give it one: a new chat begins with the defaults."


def _members(agent: type[Agent]) -> Iterator[Problem]:
    members = agent.agents if issubclass(agent, Network) else ()
    if issubclass(agent, Network) and not members:
        yield 111, "The network has no agents.", "List them in `agents`."
    for member in [*members, *filter(_is_agent, agent.tools)]:
        if not (_is_agent(member) and vars(member).get("name")):
            yield 112, f"{member!r} is not an agent with a name of its own.", "Subclass Agent, and set `name`."
    for member in filter(_is_agent, members):
        if member.state_model and not (agent.state_model and issubclass(agent.state_model, member.state_model)):
            hint = (
                f"Its agents share the network's state: set the network's state_model to {member.state_model.__name__}."
            )
            yield 113, f"{member.name!r} needs a state that the network does not have.", hint
