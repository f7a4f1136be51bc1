import uuid
from dataclasses import dataclass
from functools import cached_property

from django.conf import settings
from django.db import models
from django.db.models.signals import post_delete, pre_delete
from django.dispatch import receiver
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from agentenkit.contrib.evals.models.case import Case
from agentenkit.models import Run, Thread

PENDING = ["waiting", "running", "judging"]


@dataclass(frozen=True)
class Counts:
    passed: int
    failed: int
    not_run: int
    pending: int

    @property
    def ended(self) -> int:
        return self.passed + self.failed + self.not_run

    @property
    def total(self) -> int:
        return self.ended + self.pending


class Evaluation(models.Model):
    """One candidate, tried on some cases."""

    class Status(models.TextChoices):
        RUNNING = "running", _("Running")
        DONE = "done", _("Done")
        CANCELLED = "cancelled", _("Cancelled")

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    agent = models.CharField(_("agent"), max_length=100)
    scope = models.CharField(_("scope"), max_length=200, blank=True)
    label = models.CharField(_("candidate"), max_length=200, blank=True)
    # As in `Run.overrides` and `Run.versions`.
    overrides = models.JSONField(default=dict, blank=True)
    versions = models.JSONField(default=dict, blank=True)
    # The evaluation that it was started to be compared with.
    baseline = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="+")
    repeat = models.PositiveSmallIntegerField(_("repeats"), default=1)
    max_cost = models.DecimalField(_("cost limit"), max_digits=12, decimal_places=6)
    language = models.CharField(max_length=20, blank=True)

    status = models.CharField(_("state"), max_length=10, choices=Status, default=Status.RUNNING)
    # Of the results that have ended, with their judges.
    cost_micros = models.PositiveBigIntegerField(default=0)
    unpriced = models.BooleanField(default=False)

    created_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+", verbose_name=_("started by")
    )
    # `created_by` is also empty once its user is deleted.
    started_by_code = models.BooleanField(default=False, db_default=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now)
    # A cancelled one has none until its runs have stopped.
    ended_at = models.DateTimeField(_("ended"), null=True, db_index=True)

    class Meta:
        verbose_name = _("evaluation")
        verbose_name_plural = _("evaluations")

    def __str__(self) -> str:
        return f"{self.agent}: {self.label}" if self.label else self.agent

    def counts(self) -> Counts:
        found = dict(self.results.values_list("status").annotate(models.Count("pk")))
        ended = {status: found.pop(status, 0) for status in ("passed", "failed", "not_run")}
        return Counts(**ended, pending=sum(found.values()))


class Result(models.Model):
    """One attempt at one case."""

    class Status(models.TextChoices):
        WAITING = "waiting", _("Waiting")
        RUNNING = "running", _("Running")
        JUDGING = "judging", _("Being judged")
        PASSED = "passed", _("Passed")
        FAILED = "failed", _("Failed")
        NOT_RUN = "not_run", _("Could not run")

    # Also the id of its thread.
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    evaluation = models.ForeignKey(Evaluation, models.CASCADE, db_index=False, related_name="results")
    case = models.ForeignKey(Case, models.CASCADE, related_name="results", verbose_name=_("case"))
    attempt = models.PositiveSmallIntegerField(default=1)
    # The order in which results are started.
    position = models.PositiveIntegerField(default=0)
    status = models.CharField(_("state"), max_length=10, choices=Status, default=Status.WAITING)
    run_id = models.UUIDField(null=True)
    # Of the case as it was graded. Results of different forms of a case are not compared.
    fingerprint = models.CharField(max_length=16, blank=True, default="", db_default="")

    # Why it could not run, or why its run failed.
    error_code = models.CharField(max_length=100, blank=True)
    error = models.TextField(blank=True)
    # Each has its "kind", what was "expected", whether it "passed" and a "reason". A judge's also has its "model".
    checks = models.JSONField(default=list)
    # The "name" and "arguments" of each call that had no recorded result.
    unrecorded = models.JSONField(default=list)

    # Of the agent alone, without its judges. The cost is None if a price is unknown.
    cost_micros = models.PositiveBigIntegerField(null=True)
    seconds = models.FloatField(null=True)
    steps = models.PositiveIntegerField(null=True)

    class Meta:
        verbose_name = _("result")
        verbose_name_plural = _("results")
        default_permissions = ()
        indexes = [models.Index(fields=["evaluation", "status", "position"], name="agentenkit_evals_result_status")]

    def __str__(self) -> str:
        return str(self.id)

    @property
    def passed(self) -> bool | None:
        """None if it could not run, or has not ended."""
        return self.status == self.Status.PASSED if self.status in (self.Status.PASSED, self.Status.FAILED) else None

    @cached_property
    def run(self) -> Run | None:
        return Run.objects.select_related("thread").filter(pk=self.run_id).first() if self.run_id else None

    @property
    def thread(self) -> Thread | None:
        return self.run.thread if self.run else None

    @property
    def judge_thread_id(self) -> uuid.UUID:
        """Its sentences are judged one after another, each in a new thread with this id."""
        return uuid.uuid5(self.id, "judge")


@receiver(post_delete, sender=Result)
def _delete_threads(instance: Result, **kwargs: object) -> None:
    """After the row, since its deletion waits for a transaction that is starting one of its threads."""
    Thread.objects.filter(pk__in=[instance.id, instance.judge_thread_id]).delete()


@receiver(pre_delete, sender=Evaluation)
def _delete_unlisted_cases(instance: Evaluation, **kwargs: object) -> None:
    others = Result.objects.filter(case=models.OuterRef("pk")).exclude(evaluation=instance)
    Case.objects.filter(~models.Exists(others), listed=False, results__evaluation=instance).delete()
