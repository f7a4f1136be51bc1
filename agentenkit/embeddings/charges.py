"""Counts an embedding call in budgets and in Usage: as a step of the current run, or else as a ledger entry."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db import connection, transaction
from django.utils import timezone

from agentenkit import db, llm
from agentenkit.compat.django import test_case_blocks
from agentenkit.conf import ModelConfig
from agentenkit.context import lineage
from agentenkit.db.routers import on_primary
from agentenkit.db.writes import BatchedWrites
from agentenkit.definitions.agents import Agent, registry
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.llm import embedding_models
from agentenkit.llm.types import Usage
from agentenkit.models import LedgerEntry, Run, Step, Thread, ToolCall
from agentenkit.models.thread import owner_key
from agentenkit.telemetry import logs
from agentenkit.transitions import budgets, steps
from agentenkit.transitions.change import Change, lock_sqlite, lock_thread
from agentenkit.utils.background import start_thread

DATABASE_SECONDS = 10


@dataclass
class Charge:
    model: ModelConfig
    # In bytes.
    size: int
    agent: str
    user_id: Any = None
    run: Run | None = None
    limits: list[budgets.Limit] = field(default_factory=list)
    reservation: dict[str, int] = field(default_factory=dict)
    # Set by the caller, if the provider reported it.
    usage: Usage | None = None
    id: uuid.UUID = field(default_factory=uuid.uuid4)
    started_at: datetime = field(default_factory=timezone.now)


@contextmanager
def charged(model: ModelConfig, texts: list[str], *, name: str, user: User) -> Iterator[Charge]:
    """Raises `Refused` if a budget has no room. A call that fails costs nothing."""
    charge = Charge(model, sum(len(text.encode()) for text in texts), name[:100])
    if embedding_models.is_free(model):
        yield charge
        return
    with on_primary():
        _find_payer(charge, user)
    # The caller's transaction would keep the counters locked, and its rollback would undo the charge.
    in_transaction = connection.in_atomic_block and not any(test_case_blocks())
    # Reserve for the worst case: one token for each byte.
    most = charge.size, llm.cost_micros(model, Usage(charge.size))
    if in_transaction:
        budgets.require_price(charge.limits, most[1])
        budgets.check(charge.limits, *most)
    elif charge.limits:
        db.retry_on_db_error(_reserve, charge, *most, seconds=DATABASE_SECONDS)
    try:
        yield charge
    except BaseException:
        if charge.reservation:
            db.retry_on_db_error(_give_back, charge, seconds=DATABASE_SECONDS)
        raise
    if in_transaction:
        start_thread("charge", lambda: _record_on_own_thread(charge))
    else:
        db.retry_on_db_error(_record, charge, seconds=DATABASE_SECONDS)


def _find_payer(charge: Charge, user: User) -> None:
    run_id = logs.current_run_id()
    if run_id and (run := Run.objects.select_related("thread").filter(pk=run_id).first()):
        agents = _agents_of(run)
        charge.run, charge.user_id, charge.agent = run, run.user_id, agents[-1].name if agents else run.agent
        charge.limits = budgets.limits(run.thread, run, agents)
    else:
        known = user if user and user.is_authenticated else None
        charge.user_id = known and known.pk
        charge.limits = budgets.limits_outside_runs(owner_key(known) if known else "")


def _agents_of(run: Run) -> list[type[Agent]]:
    """Outermost first. Only the run's latest call tells which member of a network is at work."""
    call = ToolCall.objects.filter(run=run).select_related("run").order_by("created_at").last()
    with suppress(LookupError):
        if call:
            return [type(agent) for agent, _ctx in lineage.for_call(call, run.thread)]
        return [*(type(agent) for agent, _ctx in lineage.ancestors(run, run.thread)), registry[run.agent]]
    return []


@contextmanager
def _without_thread() -> Iterator[Change]:
    """For writing to counters, which belong to no thread."""
    with transaction.atomic():
        lock_sqlite()
        change = Change(Thread(), BatchedWrites(connection))
        yield change
        change.save()


def _reserve(charge: Charge, tokens: int, micros: int | None) -> None:
    with _without_thread() as change:
        reservation = budgets.reserve(change, charge.limits, tokens, micros)
    charge.reservation = reservation


def _give_back(charge: Charge) -> None:
    with _without_thread() as change:
        budgets.settle(change, charge.reservation, 0, 0)


def _record_on_own_thread(charge: Charge) -> None:
    try:
        db.retry_on_db_error(_record, charge)
    finally:
        db.close_connections()


def _record(charge: Charge) -> None:
    usage = charge.usage or Usage(steps.tokens_in(charge.size))
    tokens, micros = usage.input_tokens, llm.cost_micros(charge.model, usage)
    about = {"id": charge.id, "agent": charge.agent, "model": charge.model.name[:200], "started_at": charge.started_at}
    # A commit that seemed to fail may have succeeded.
    if Step.objects.filter(pk=charge.id).exists() or LedgerEntry.objects.filter(pk=charge.id).exists():
        return

    def reservation(change: Change) -> dict[str, int]:
        return charge.reservation or budgets.reserve_nothing(change, charge.limits)

    if run := charge.run:
        # If the thread was deleted meanwhile, the call goes to the ledger like its others.
        with suppress(Refused), lock_thread(run.thread_id) as change:
            step = Step(run=run, kind=Step.Kind.EMBEDDING, reservation=reservation(change), **about)
            used = steps.StepUsage(input_tokens=tokens, cost_micros=micros, estimated=charge.usage is None)
            steps.begin(change, step)
            steps.end(change, step, Step.Status.DONE, used)
            return
    with _without_thread() as change:
        LedgerEntry.objects.create(
            kind=LedgerEntry.Kind.MODEL_CALL,
            thread_agent=charge.agent,
            # The user of a deleted thread may have been deleted or erased with it.
            user_id=None if run else charge.user_id,
            scope=run.thread.scope if run else "",
            input_tokens=tokens,
            cost_micros=micros,
            ended_at=timezone.now(),
            **about,
        )
        budgets.settle(change, reservation(change), tokens, micros)
