from collections.abc import Iterator
from importlib.util import find_spec
from inspect import iscoroutinefunction
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.utils.module_loading import import_string

from agentenkit import llm
from agentenkit.conf import Config, config, is_embedded
from agentenkit.definitions.agents import registry
from agentenkit.definitions.policy import Policy

REDIS_LAYER = (
    'CHANNEL_LAYERS = {"default": {"BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer", '
    '"CONFIG": {"hosts": ["redis://…"]}}}'
)
SOCKET_TIMEOUT = (
    'If you keep it, give each host as {"address": "redis://…", "socket_timeout": 15}: '
    "with redis-py 8 an idle connection fails after 5 s."
)


def check_settings(**kwargs: Any) -> list[CheckMessage]:
    try:
        config()
    except ImproperlyConfigured as error:
        names = ", ".join(name.upper() for name in Config.model_fields)
        return [Error(str(error), hint=f"Correct it in your settings. Its keys are {names}.", id="agentenkit.E001")]
    return [*_models(), *_dotted_paths(), *_site()]


def _models() -> Iterator[CheckMessage]:
    for alias, first in config().models.items():
        for model in [first, *map(config().fallback, first.fallbacks)]:
            if problem := llm.problem_with(model):
                yield Error(f"The model {alias!r}: {problem[0]}", hint=problem[1], id="agentenkit.E002")


def _dotted_paths() -> Iterator[CheckMessage]:
    wanted = [
        ("POLICY", config().policy, "a subclass of agentenkit.Policy"),
        ("AUTHENTICATE", config().authenticate, "a function that takes a request and returns a user or None"),
    ]
    for key, path, what in wanted:
        try:
            found = import_string(path) if path else callable
        except ImportError:
            found = None
        if not (isinstance(found, type) and issubclass(found, Policy) if key == "POLICY" else callable(found)):
            message = f'AGENTENKIT["{key}"] is {path!r}, which does not name {what}.'
            yield Error(message, hint='Give its dotted path, such as "myapp.agents.Name".', id="agentenkit.E003")
        elif any(map(iscoroutinefunction, [found, *(getattr(found, name, None) for name in vars(Policy))])):
            # A coroutine counts as true, so an async `can_start` would let everyone in.
            message = f'AGENTENKIT["{key}"] names async code, which would never run.'
            yield Error(message, hint="Write it with `def`.", id="agentenkit.E003")


def _layer() -> str:
    return str(getattr(settings, "CHANNEL_LAYERS", {}).get("default", {}).get("BACKEND", "InMemory"))


def _site() -> Iterator[CheckMessage]:
    if not is_embedded() and "InMemory" in _layer():
        message = "Celery workers cannot reach the web processes through an in-memory channel layer."
        yield Error(message, hint=f"Set {REDIS_LAYER}.", id="agentenkit.E004")
    for app in ("django.contrib.auth", "django.contrib.sessions", "django_htmx"):
        if not apps.is_installed(app):
            yield Error(f"agentenkit needs {app}.", hint=f'Add "{app}" to INSTALLED_APPS.', id="agentenkit.E005")
    if connection.vendor not in ("postgresql", "sqlite"):
        message = f"agentenkit does not run on {connection.display_name}."
        yield Error(message, hint="Use PostgreSQL or SQLite as the default database.", id="agentenkit.E006")
    if any(agent.serve_mcp for agent in registry.values()) and not find_spec("mcp"):
        message = "An agent has serve_mcp, and the MCP SDK is not installed."
        yield Error(message, hint='Run pip install "agentenkit[mcp]".', id="agentenkit.E010")


def check_deployment(**kwargs: Any) -> list[CheckMessage]:
    if check_settings():
        return []
    postgresql, pooled = connection.vendor == "postgresql", connection.settings_dict["OPTIONS"].get("pool")
    open_agents = [agent for agent in registry.values() if agent.access == "anyone"]
    findings = [
        (
            is_embedded(),
            "Agents run inside the web process, so a deploy or a busy page holds them up.",
            f'Set CELERY_BROKER_URL and {REDIS_LAYER}, and run "manage.py agentenkit_worker".',
        ),
        (
            not postgresql,
            "SQLite lets one run write at a time, and an atomic tool blocks all others.",
            "Use PostgreSQL.",
        ),
        (
            postgresql and not (pooled and connection.settings_dict["CONN_HEALTH_CHECKS"]),
            "Runs give their connection back between steps, which needs a pool that checks its connections.",
            'Add "OPTIONS": {"pool": {"max_size": 8}} and "CONN_HEALTH_CHECKS": True to the default database.',
        ),
        (
            _layer() == "channels_redis.core.RedisChannelLayer",
            "RedisChannelLayer costs several times as much for each message, and drops them under load.",
            f"Set {REDIS_LAYER}. {SOCKET_TIMEOUT}",
        ),
        (
            any(agent.budgets is not None and not agent.budgets for agent in open_agents) and not config().budgets,
            "An agent is open to anyone and has no budget.",
            "Remove its empty `budgets`, or give it some.",
        ),
        (
            bool(open_agents and settings.SECURE_PROXY_SSL_HEADER and not config().proxies),
            "Behind a proxy all visitors have its address, and so share one person's limits.",
            'Set AGENTENKIT["PROXIES"] to the number of proxies that add to X-Forwarded-For.',
        ),
    ]
    return [
        Warning(message, hint=hint, id=f"agentenkit.W{number:03}")
        for number, (applies, message, hint) in enumerate(findings, 1)
        if applies
    ]
