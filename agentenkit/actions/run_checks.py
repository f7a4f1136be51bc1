"""Builds new threads and runs, and has the checks that a run must pass before it is queued."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.utils import timezone, translation
from django.utils.translation import gettext as _

from agentenkit import access, llm
from agentenkit.conf import config
from agentenkit.context.state import merge_state
from agentenkit.definitions.agents import Agent, registry
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import policy
from agentenkit.errors import Refused
from agentenkit.llm.types import Usage
from agentenkit.models import Pause, Run, Thread, queries
from agentenkit.models.thread import load_subject, owner_key, subject_key
from agentenkit.telemetry import logs
from agentenkit.transitions import budgets
from agentenkit.utils.values import clean_text


def checked_text(text: str, *, required: bool = True, limit: int = 0) -> str:
    limit = limit or config().max_prompt_chars
    if len(text) > limit:
        message = _("The message has %(length)s characters, and the limit is %(limit)s.")
        raise Refused(message % {"length": len(text), "limit": limit}, reason="too_large")
    if required and not text.strip():
        raise Refused(_("The message is empty."), reason="invalid")
    return clean_text(text)


def new_thread(
    agent: type[Agent], user: User, subject: Any, scope: str | None = None, state: Any = None, **fields: Any
) -> Thread:
    if agent.subject_model and not isinstance(subject, agent.subject_model):
        name = agent.subject_model._meta.verbose_name
        raise Refused(_("This assistant needs a subject: %s.") % name, reason="invalid")
    return Thread(
        user=user if user and user.is_authenticated else None,
        visitor=user.key if isinstance(user, access.Visitor) else "",
        agent=agent.name,
        subject=subject_key(subject),
        scope=agent().get_scope(user, subject) if scope is None else scope,
        state=merge_state(agent, {}, state),
        **fields,
    )


def current_trial() -> dict[str, Any]:
    """Inside a trial's hook or live tool, the fields that make a new thread part of that trial. Otherwise empty."""
    if not (run_id := logs.current_run_id()):
        return {}
    found = (
        Thread.objects.filter(runs=access.as_uuid(run_id)).exclude(trial="").values("trial_setup", "recording").first()
    )
    return {"trial": Thread.Trial.JOB.value, **found} if found else {}


def trial_accounts(key: str) -> tuple[str, str]:
    """The account of a trial's runs, and that of its visitors' runs."""
    return f"trial:{key}", f"address:trial:{key}"


def new_run(agent: type[Agent], thread: Thread, user: User, **fields: Any) -> Run:
    if not thread.trial and current_trial():
        raise Refused(_("A trial cannot add to a real conversation."), reason="conflict")
    if user is None:
        account = ""
    else:
        account = owner_key(user) if user.is_authenticated else f"address:{getattr(user, 'address', '')}"
    locale = {"language": translation.get_language() or "", "time_zone": timezone.get_current_timezone_name()[:64]}
    fields = {
        "account": account,
        "scope": thread.scope,
        "max_steps": agent.max_steps,
        "queue": agent.queue,
        **locale,
    } | fields
    if thread.trial:
        setup, (own, visitors) = thread.trial_setup, trial_accounts(thread.trial_setup["key"])
        # An account of its own keeps it out of the user's limits, and gives it a turn of its own among queued runs.
        fields |= {"trial": True, "account": visitors if account.startswith("address:") else own}
        fields |= {"overrides": setup["overrides"], "versions": setup["versions"], "batch": ""}
    # Open a span, so that the whole run is one trace even if the request is not traced.
    # Imported here, to keep OpenTelemetry out of `django.setup()`.
    from agentenkit.telemetry import tracing

    with tracing.span("queue_agent", agent.name, {"agent.name": agent.name}, kind=tracing.PRODUCER):
        fields["traceparent"] = tracing.traceparent()
    return Run(thread=thread, user=user if user and user.is_authenticated else None, agent=agent.name, **fields)


def agent_of(thread: Thread) -> type[Agent]:
    if thread.agent not in registry:
        raise Refused(_("This conversation's assistant no longer exists."), reason="conflict")
    return registry[thread.agent]


def agent_if_allowed(user: User, thread: Thread) -> type[Agent]:
    """The thread's agent, if this user may still start it."""
    agent, subject = agent_of(thread), load_subject(thread.subject)
    if thread.subject and subject is None:
        raise Refused(_("What this conversation is about no longer exists."), reason="conflict")
    if not access.can_start(user, agent, subject):
        raise access.forbidden()
    return agent


def check_choices(agent: type[Agent], model: str, options: Mapping[str, Any]) -> None:
    if model and model not in (agent.model or "default", *agent.models):
        raise Refused(_("This assistant does not offer that model."), reason="invalid")
    for name, value in options.items():
        allowed: Sequence[Any] = agent.provider_options.get(name, ())
        if value not in allowed:
            raise Refused(_("This assistant does not offer that value for the option “%s”.") % name, reason="invalid")


def check_admission(agent: type[Agent], run: Run, user: User, *, can_hold: bool = False) -> None:
    """Ask `Policy.admit`, and check pauses and budgets. With `can_hold`, the run waits for those instead."""
    if run.trial:
        return
    if not can_hold and (Pause.Kind.AGENT, agent.name) in queries.pauses():
        raise Refused(_("This assistant is paused. Please try again later."), reason="paused")
    policy().admit(user, agent, run.thread.scope)
    if not can_hold and (limits := budgets.limits(run.thread, run, [agent])):
        tokens, micros = 1, None
        model = config().models.get(run.model or agent.model or "default")
        # Which model a hook will choose is not known until the run begins.
        if model and not agent.overrides("get_model"):
            tokens = llm.output_cap(model, run.provider_options)
            micros = llm.cost_micros(model, Usage(output_tokens=tokens))
            budgets.require_price(limits, micros)
        budgets.check(limits, tokens, micros)


def check_unlocked(thread: Thread) -> None:
    if thread.locked:
        raise Refused(_("A moderator has locked this conversation."), reason="locked")
