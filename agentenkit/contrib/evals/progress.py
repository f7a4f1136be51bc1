"""Takes an evaluation one round further: grades the runs that have ended, and starts more.

All state is in the rows, and a run is stored in one transaction with its result. So any process can take over.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any

from django.contrib.auth.models import AnonymousUser
from django.db import InterfaceError, OperationalError, transaction
from django.db.models import Exists, F, OuterRef, QuerySet
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from agentenkit import Refused, trials
from agentenkit.background import HeldLock, exclusive
from agentenkit.contrib.evals import grading, transcripts
from agentenkit.contrib.evals.agents import Judge, model_for
from agentenkit.contrib.evals.models import Evaluation, Result
from agentenkit.contrib.evals.models.evaluation import PENDING
from agentenkit.definitions.agents import registry
from agentenkit.models import Run, Thread

logger = logging.getLogger(__name__)

Status = Result.Status
# How many of an evaluation's runs a worker keeps queued or running. Most wait three seconds for a sweeper, so with
# fewer, fast runs would leave the worker idle.
WINDOW = 1000
# How many results a round grades, and how many it starts. It bounds how long SQLite's write lock is held.
BATCH = 100
GRADED_FIELDS = [
    "status",
    "run_id",
    "error_code",
    "error",
    "checks",
    "unrecorded",
    "cost_micros",
    "seconds",
    "steps",
    "fingerprint",
]


def lock_name(evaluation: Evaluation) -> str:
    return f"agentenkit_evals:{evaluation.pk}"


def trial_of(evaluation: Evaluation) -> trials.Trial:
    return trials.Trial(
        overrides=evaluation.overrides,
        versions=evaluation.versions,
        max_cost=evaluation.max_cost,
        name=lock_name(evaluation),
    )


def active_runs(evaluation: Evaluation) -> QuerySet[Run]:
    under_way = Result.objects.filter(evaluation=evaluation.pk, status__in=[Status.RUNNING, Status.JUDGING])
    threads = [each.pk if each.status == Status.RUNNING else each.judge_thread_id for each in under_way.only("status")]
    return Run.objects.filter(thread__in=threads, root=None, ended_at=None).order_by("created_at")


def has_rights_of(operator: Any, user: Any) -> bool:
    """With no user, a tool runs with the rights of the host's code."""
    if not (operator and operator.is_active):
        return False
    if getattr(operator, "is_superuser", False) or operator == user:
        return True
    if user is None or getattr(user, "is_superuser", False) or not hasattr(user, "get_all_permissions"):
        return False
    return all(map(operator.has_perm, user.get_all_permissions()))


def advance_all() -> bool:
    """Every worker calls it. True if there is more to do at once."""
    more = False
    for evaluation in Evaluation.objects.filter(ended_at=None).order_by("created_at"):
        try:
            with exclusive(lock_name(evaluation)) as lock:
                more |= bool(lock and Round(evaluation, lock).advance(WINDOW).has_more)
        except (OperationalError, InterfaceError):
            raise
        except Exception:
            # One evaluation must not hold up the others.
            logger.exception("The evaluation %s cannot go on.", evaluation.pk)
    return more


class Round:
    def __init__(self, evaluation: Evaluation, lock: HeldLock) -> None:
        self.evaluation, self.lock = evaluation, lock
        self.results = Result.objects.filter(evaluation=evaluation.pk).order_by("position")
        # The runs that it has queued.
        self.started: list[Run] = []
        self.changed = False
        # A batch was full, or the end is near. Otherwise waiting makes the next batch larger, and so cheaper.
        self.has_more = False
        self.ended = False
        # Whoever writes a prompt steers its live tools, so those must not have rights that the operator lacks.
        self.may_read_as = cache(lambda user: evaluation.started_by_code or has_rights_of(evaluation.created_by, user))

    def advance(self, window: int) -> "Round":
        """Start runs until `window` results are under way."""
        row = Evaluation.objects.filter(pk=self.evaluation.pk)
        status = row.values_list("status", flat=True).first()
        self.cancelled = status != Evaluation.Status.RUNNING
        with translation.override(self.evaluation.language or translation.get_language()):
            if self.cancelled:
                self._stop()
            self._grade()
            self._read_judgements()
            under_way = self.results.filter(status__in=[Status.RUNNING, Status.JUDGING]).count()
            self.has_more |= self.changed and under_way < BATCH
            if not self.cancelled and under_way < window:
                self._start(min(window - under_way, BATCH))
        if not (under_way or self.started or self.results.filter(status__in=PENDING).exists()):
            with transaction.atomic():
                self._close_other_threads()
                row.filter(status=Evaluation.Status.RUNNING).update(status=Evaluation.Status.DONE)
                row.filter(ended_at=None).update(ended_at=timezone.now())
            self.ended = True
        return self

    def _close_other_threads(self) -> None:
        """A hook or a live tool may have run an agent. Its thread may quote a case, and would outlive its erasure."""
        others = trials.threads_of(lock_name(self.evaluation)).exclude(pk__in=self.results.values("pk"))
        self._add_cost(list(others.only("cost_micros", "unpriced")))
        others.delete()

    def _stop(self) -> None:
        not_started = {"status": Status.NOT_RUN, "error_code": "cancelled", "error": _("It was stopped.")}
        self.results.filter(status=Status.WAITING).update(**not_started)
        for run in active_runs(self.evaluation).filter(stop_requested=False):
            try:
                run.stop()
            except (Refused, Run.DoesNotExist):
                continue

    def _start(self, count: int) -> None:
        waiting = list(
            self.results.filter(status=Status.WAITING).select_related("case").prefetch_related("case__user")[:count]
        )
        with self._saving(waiting) as results:
            for result in results:
                if run := self._enqueue(result, partial(self._enqueue_case, result)):
                    result.status, result.run_id = Status.RUNNING, run.pk

    def _enqueue_case(self, result: Result) -> Run:
        case, spec, agent = result.case, result.case.spec.dump(), registry.get(self.evaluation.agent)
        user = case.user or (AnonymousUser() if agent and agent.access == "anyone" else None)
        # A case from a file names no tenant, so the agent is asked.
        asks_scope = not (case.scope or case.run_id) and (case.user or spec.get("subject"))
        # A failed query of the host's must not undo the batch. A savepoint for every case would cost too much.
        with transaction.atomic() if asks_scope or spec.get("subject") else nullcontext():
            return trials.enqueue(
                self.evaluation.agent,
                spec["prompt"],
                replace(trial_of(self.evaluation), allow_live=self.may_read_as(user)),
                user=user,
                scope=None if asks_scope else case.scope,
                subject=spec.get("subject"),
                state=spec.get("state"),
                history=spec.get("history", ()),
                tools=spec.get("tools", ()),
                thread_id=result.pk,
            )

    def _enqueue(self, result: Result, enqueue: Callable[[], Run]) -> Run | None:
        try:
            run = enqueue()
        except (OperationalError, InterfaceError):
            raise
        except Refused as refusal:
            grading.could_not_run(result, refusal.reason, refusal.message)
        except Exception:
            logger.exception("The case %s cannot be started.", result.case_id)
            grading.could_not_run(result, "error", _("It could not be started. The log has the traceback."))
        else:
            self.started.append(run)
            return run
        return None

    def _grade(self) -> None:
        active = Run.objects.filter(pk=OuterRef("run_id"), ended_at=None)
        ended = list(self.results.filter(~Exists(active), status=Status.RUNNING).select_related("case")[:BATCH])
        found = transcripts.load([result.run_id for result in ended if result.run_id])
        # Outside the transaction, since it calls the host's functions.
        for result in ended:
            try:
                if result.pk in found:
                    grading.grade(result, found[result.pk])
                else:
                    grading.could_not_run(result, "thread_deleted", _("Its thread was deleted."))
            except (OperationalError, InterfaceError):
                raise
            except Exception:
                logger.exception("The case %s cannot be checked.", result.case_id)
                grading.could_not_run(result, "error", _("It could not be checked. The log has the traceback."))
        with self._saving(ended) as results:
            self._add_cost([each.run.thread for each in found.values()])
            self._ask_judges(results, found)

    def _read_judgements(self) -> None:
        judging = {each.judge_thread_id: each for each in self.results.filter(status=Status.JUDGING)}
        if not judging:
            return
        judges = {run.thread_id: run for run in Run.objects.filter(thread__in=judging).select_related("thread")}
        ended = [pk for pk in judging if pk not in judges or not judges[pk].active][:BATCH]
        for pk in ended:
            grading.add_judgement(judging[pk], judges.get(pk))
        with self._saving([judging[pk] for pk in ended]) as results:
            self._add_cost([judges[pk].thread for pk in ended if pk in judges])
            Thread.objects.filter(pk__in=ended).delete()
            more = [each.run_id for each in results if each.run_id and each.status == Status.JUDGING]
            self._ask_judges(results, transcripts.load(more))

    def _ask_judges(self, results: list[Result], found: dict[Any, transcripts.Transcript]) -> None:
        for result in results:
            if result.status != Status.JUDGING:
                continue
            if self.cancelled:
                grading.could_not_run(result, "cancelled", _("It was stopped."))
            elif result.pk not in found:
                grading.could_not_run(result, "thread_deleted", _("Its thread was deleted."))
            else:
                self._enqueue(result, partial(self._enqueue_judge, result, found[result.pk]))

    def _enqueue_judge(self, result: Result, transcript: transcripts.Transcript) -> Run:
        model = model_for(registry.get(self.evaluation.agent))
        trial = replace(trial_of(self.evaluation), overrides={Judge.name: {"model": model}}, versions={})
        question = grading.question_for_judge(result, transcript)
        return trials.enqueue(Judge, question, trial, scope=transcript.run.scope, thread_id=result.judge_thread_id)

    def _add_cost(self, threads: list[Thread]) -> None:
        if threads:
            unpriced = {"unpriced": True} if any(thread.unpriced for thread in threads) else {}
            cost = F("cost_micros") + sum(thread.cost_micros for thread in threads)
            Evaluation.objects.filter(pk=self.evaluation.pk).update(cost_micros=cost, **unpriced)

    @contextmanager
    def _saving(self, results: list[Result]) -> Iterator[list[Result]]:
        """Gives those that are still pending, and saves them. They are locked, so an erasure misses no new thread."""
        if not results:
            yield []
            return
        with transaction.atomic():
            self.lock.check()
            rows = Result.objects.filter(pk__in=[each.pk for each in results]).order_by("pk").select_for_update()
            pending = {pk for pk, status in rows.values_list("pk", "status") if status in PENDING}
            results = [each for each in results if each.pk in pending]
            yield results
            # Several times as fast as `bulk_update`.
            Result.objects.bulk_create(
                results, update_conflicts=True, update_fields=GRADED_FIELDS, unique_fields=["id"]
            )
        self.changed = True
        self.has_more |= len(results) >= BATCH
