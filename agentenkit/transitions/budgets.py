"""A model call reserves the most that it can use, and gives back the rest when it ends."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit.conf import Budget, config
from agentenkit.definitions.agents import Agent
from agentenkit.errors import Refused
from agentenkit.models import Run, Thread
from agentenkit.models.event import digest
from agentenkit.transitions import counters
from agentenkit.transitions.change import Change

PUBLIC_AGENT_BUDGETS = [{"PER": "user", "TOKENS": 500_000}, {"PER": "agent", "TOKENS": 5_000_000}]
# Long, since a run may wait for months.
RUN_COUNTER_LIFETIME = timedelta(days=366)


@dataclass(frozen=True, order=True)
class Limit:
    # Begins with the unit: "t" for tokens, "m" for micros, "c" for a trial's micros, where an unpriced token is one.
    key: str
    amount: int
    expires: float
    # Whether many people's runs count against it.
    shared: bool
    # Whether it starts again each day or month.
    renews: bool = True

    def check(self, total: counters.Total) -> None:
        if total.used > self.amount:
            raise _used_up(self)


def budgets_of(agent: type[Agent]) -> list[Budget]:
    default = PUBLIC_AGENT_BUDGETS if agent.access == "anyone" else []
    return [Budget.model_validate(budget) for budget in (default if agent.budgets is None else agent.budgets)]


def limits(thread: Thread, run: Run, agents: Iterable[type[Agent]]) -> list[Limit]:
    """The site's budgets, and those of `agents`, in the order in which their rows are locked."""
    found = _declared_limits(thread, run, agents)
    if thread.trial:
        setup, expires = thread.trial_setup, timezone.now() + RUN_COUNTER_LIFETIME
        # A budget for each run stays, since it takes nothing from anyone else.
        found = [limit for limit in found if not limit.renews]
        found.append(Limit(f"c{setup['key']}", setup["max_micros"], expires.timestamp(), shared=False, renews=False))
    return _in_order(found)


def limits_outside_runs(account: str) -> list[Limit]:
    """The site's budgets that apply to a call that is part of no run."""
    thread, run = Thread(), Run(account=account)
    applicable = [budget for budget in config().budgets if budget.per in ("site", "user")]
    return _in_order([limit for budget in applicable for limit in _limits(budget, "", thread, run)])


def _in_order(found: list[Limit]) -> list[Limit]:
    # Where two limits have the same counter, keep the lower.
    return sorted({limit.key: limit for limit in sorted(found, reverse=True)}.values())


def only_as_trial(thread: Thread, run: Run, agents: Iterable[type[Agent]]) -> bool:
    """Whether it has a limit, and would have none in production."""
    return bool(thread.trial) and not _declared_limits(thread, run, agents)


def _declared_limits(thread: Thread, run: Run, agents: Iterable[type[Agent]]) -> list[Limit]:
    found = [limit for budget in config().budgets for limit in _limits(budget, "", thread, run)]
    for agent in set(agents):
        found += [limit for budget in budgets_of(agent) for limit in _limits(budget, agent.name, thread, run)]
    return found


def _limits(budget: Budget, declared_by: str, thread: Thread, run: Run) -> Iterator[Limit]:
    owner = {
        "run": str(run.root_id or run.pk),
        "user": run.account and f"{thread.scope} {run.account}",
        "scope": f"scope {thread.scope}",
        "agent": declared_by or thread.agent,
        "site": "site",
    }[budget.per]
    if not owner:
        return
    now = datetime.now(timezone.get_default_timezone())
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if budget.per == "run":
        period, end = "", now + RUN_COUNTER_LIFETIME
    elif budget.period == "day":
        period, end = f"{now:%Y-%m-%d}", today + timedelta(days=1)
    else:
        period, end = f"{now:%Y-%m}", (today.replace(day=1) + timedelta(days=32)).replace(day=1)
    key, shared = digest(declared_by, budget.per, owner, period), budget.per not in ("run", "user")
    if budget.tokens is not None:
        yield Limit(f"t{key}", budget.tokens, end.timestamp(), shared, renews=bool(period))
    if budget.cost is not None:
        yield Limit(f"m{key}", int(budget.cost * 1_000_000), end.timestamp(), shared, renews=bool(period))


def require_price(limits: list[Limit], micros: int | None) -> None:
    if micros is None and any(limit.key.startswith("m") for limit in limits):
        raise Refused(_("This model has no known price, so its budget cannot be kept."), reason="billing")


def reserve(change: Change, limits: list[Limit], tokens: int, micros: int | None) -> dict[str, int]:
    """Reserve this much under each limit. If one has no room, the transition is rolled back with `Refused`."""
    require_price(limits, micros)
    held = {limit.key: _amount(limit.key, tokens, micros) for limit in limits}
    for limit in limits:
        add = partial(counters.add_shared, limit=limit.amount) if limit.shared else counters.add
        add(change, limit.key, held[limit.key], int(limit.expires), limit.check)
    return held


def reserve_nothing(change: Change, limits: list[Limit]) -> dict[str, int]:
    """Never refuses, so that `settle` can count a call that was made without a reservation."""
    for limit in limits:
        counters.add(change, limit.key, 0, int(limit.expires), lambda _total: None)
    return {limit.key: 0 for limit in limits}


def check(limits: list[Limit], tokens: int, micros: int | None) -> None:
    """Refuse a send early if its first call could not be reserved. It takes no lock, so `reserve` checks again."""
    for limit, used in zip(limits, counters.totals([limit.key for limit in limits]) if limits else (), strict=True):
        if used + max(_amount(limit.key, tokens, micros), 1) > limit.amount:
            raise _used_up(limit)


def seconds_to_renewal(limits: list[Limit], tokens: int, micros: int | None) -> float:
    """For a call that `reserve` refused. Raises `Refused` if no wait would make room for it."""
    require_price(limits, micros)
    check([limit for limit in limits if not limit.renews], tokens, micros)
    if any(_amount(limit.key, tokens, micros) > limit.amount for limit in limits):
        raise _used_up()
    return min(limit.expires for limit in limits) - timezone.now().timestamp()


def settle(change: Change, reservation: dict[str, int], tokens: int, micros: int | None) -> None:
    for key, held in sorted(reservation.items()):
        # A call that turns out to be unpriced was not free, so it keeps the money that it reserved.
        if not key.startswith("m") or micros is not None:
            counters.correct(change, key, _amount(key, tokens, micros) - held)


def _amount(key: str, tokens: int, micros: int | None) -> int:
    return tokens if key.startswith("t") or (key.startswith("c") and micros is None) else micros or 0


def _used_up(limit: Limit | None = None) -> Refused:
    if limit and limit.key.startswith("c"):
        return Refused(_("This trial has reached its cost limit."), reason="cost_limit")
    return Refused(_("The budget for this assistant is used up for now."), reason="billing")
