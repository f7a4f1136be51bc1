"""Runs an evaluation in this process, with no worker. If the process is killed, a worker goes on with it."""

import os
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from decimal import Decimal
from pathlib import Path
from typing import Any

from django.db import connection, connections, transaction

from agentenkit import Agent, trials
from agentenkit.background import HeldLock, exclusive, on_primary
from agentenkit.contrib.evals import evaluations, jsonl
from agentenkit.contrib.evals.models import Case, Evaluation
from agentenkit.contrib.evals.progress import BATCH, Round, active_runs, lock_name
from agentenkit.contrib.evals.reports import Report
from agentenkit.contrib.evals.spec import CaseSpec
from agentenkit.contrib.evals.versions import code, releases
from agentenkit.definitions.agents import registry
from agentenkit.models import Run

# About as many runs are queued as end in this time. A worker would take one that stayed queued for three seconds.
ROUND_SECONDS = 1.0

Cases = str | os.PathLike[str] | Iterable[Case | CaseSpec | Mapping[str, Any]] | None


@on_primary()
def evaluate(
    agent: type[Agent] | str,
    cases: Cases = None,
    *,
    model: str = "",
    instructions: str | None = None,
    repeat: int = 1,
    max_cost: Decimal | float | None = None,
    user: Any = None,
    concurrency: int = 1,
    on_progress: Callable[[Evaluation], None] = lambda evaluation: None,
) -> Report:
    """`cases` is a JSON Lines file, or rows or dicts. By default they are the agent's saved cases. Raises `Refused`."""
    name = agent if isinstance(agent, str) else agent.name
    override = ({"model": model} if model else {}) | ({} if instructions is None else {"instructions": instructions})
    if override and name in registry:
        override = code.override_of(registry[name], releases.live_version(name, "")) | override
    evaluation = Evaluation(id=uuid.uuid4())
    # Locked before it is stored, so that no worker takes it.
    with exclusive(lock_name(evaluation)) as lock, trials.without_workers():
        assert lock is not None
        with transaction.atomic(durable=True):
            evaluation = evaluations.start(
                name,
                _rows(name, cases, user),
                id=evaluation.pk,
                overrides={name: override} if override else {},
                label=model,
                repeat=repeat,
                max_cost=max_cost,
            )
        # Other threads could not see the rows of a test's transaction, or of a database in memory.
        alone = concurrency == 1 or connection.in_atomic_block or getattr(connection, "is_in_memory_db", bool)()
        pool = None if alone else ThreadPoolExecutor(concurrency, "agentenkit-eval")
        try:
            _work(evaluation, lock, pool, concurrency, on_progress)
        except KeyboardInterrupt:
            evaluations.cancel(evaluation)
            Round(evaluation, lock).advance(0)
            raise
        finally:
            if pool:
                pool.shutdown(cancel_futures=True)
    return Report.of(evaluation)


@on_primary()
def work_on(evaluation: Evaluation) -> Report:
    """Take a stored evaluation to its end on this thread."""
    with exclusive(lock_name(evaluation), wait=True) as lock, trials.without_workers():
        assert lock is not None
        evaluation.refresh_from_db()
        for run in active_runs(evaluation) if evaluation.status == Evaluation.Status.RUNNING else ():
            trials.finish(run)
        _work(evaluation, lock, None, 1, lambda evaluation: None)
    return Report.of(evaluation)


def _rows(agent: str, cases: Cases, user: Any) -> list[Case]:
    if cases is None:
        return list(Case.objects.filter(agent=agent, listed=True).order_by("scope", "name"))
    given = jsonl.read(Path(cases).read_bytes()) if isinstance(cases, str | os.PathLike) else cases
    rows = [each if isinstance(each, Case) else _unlisted(agent, each, user) for each in given]
    new = Case.objects.bulk_create([row for row in rows if row.pk is None], batch_size=1000)
    # Their results may quote what tools and hooks read about the user, so they go when the user is erased.
    for row in new if user else ():
        row.people.add(user)
    return rows


def _unlisted(agent: str, given: CaseSpec | Mapping[str, Any], user: Any) -> Case:
    case = Case(agent=agent, listed=False, user=user)
    case.spec = CaseSpec.model_validate(given)
    return case


def _work(
    evaluation: Evaluation,
    lock: HeldLock,
    pool: ThreadPoolExecutor | None,
    concurrency: int,
    on_progress: Callable[[Evaluation], None],
) -> None:
    window, todo, threads = concurrency, deque[Run](), set[Future[None]]()
    try:
        while not (last := Round(evaluation, lock).advance(window)).ended:
            todo.extend(last.started)
            began, queued = time.monotonic(), len(todo)
            if pool:
                threads |= {
                    pool.submit(_finish_on_thread, todo) for _ in range(min(concurrency - len(threads), queued))
                }
                connection.close()
                done, threads = wait(threads, ROUND_SECONDS)
                for future in done:
                    future.result()
            else:
                _finish_all(todo)
            if not (last.changed or queued or threads):
                # A worker has taken one of its runs, or is stopping it.
                time.sleep(ROUND_SECONDS / 10)
            # One at a time has a fixed order, which a scripted model needs.
            if concurrency > 1:
                rate = (queued - len(todo)) / max(time.monotonic() - began, 0.001)
                window = min(concurrency + round(rate * ROUND_SECONDS), max(BATCH, concurrency))
            on_progress(evaluation)
    finally:
        todo.clear()


def _finish_all(todo: deque[Run]) -> None:
    while True:
        try:
            run = todo.popleft()
        except IndexError:
            return
        trials.finish(run, refresh=False)


@on_primary()
def _finish_on_thread(todo: deque[Run]) -> None:
    """It takes many runs, since connecting to the database can take as long as one."""
    try:
        _finish_all(todo)
    finally:
        connections.close_all()
