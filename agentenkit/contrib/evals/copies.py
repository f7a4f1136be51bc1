"""Cases, and the results made from them, follow the conversations that they were made from."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from django.db.models import Model, Q, QuerySet
from django.db.models.signals import pre_delete
from django.dispatch import receiver
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agentenkit.contrib.evals.models import Case, Result
from agentenkit.contrib.evals.models.evaluation import PENDING
from agentenkit.contrib.evals.visibility import cases_for
from agentenkit.definitions.copies import Copies
from agentenkit.models import Message, Run, Thread

# In a case's content, these hold names from the code and fixed words.
NOT_CONTENT = {"name", "role", "status", "agent", "final", "functions", "subject"}
# These hold data, whose keys are content too.
DATA = {"arguments", "result", "display", "state", "output"}


class CaseCopies(Copies):
    name = "cases"
    notice = _("Cases that were made from it are deleted, with their results in evaluations.")

    def of_thread(self, thread: Thread) -> QuerySet[Case]:
        return Case.objects.filter(thread=thread)

    def of_message(self, message: Message) -> QuerySet[Case]:
        """Those of its turn and of later turns, whose history or state may have it."""
        run = message.run and (message.run.root or message.run)
        earlier = message.thread.runs.filter(turn_seq__lt=run.turn_seq if run else message.seq)
        return self.of_thread(message.thread).exclude(run_id__in=earlier.values("pk"))

    def of_user(self, user: Any, operator: Any) -> QuerySet[Case]:
        theirs = Case.objects.filter(Q(people=user) | Q(thread__user=user))
        return cases_for(operator, listed=False).filter(pk__in=theirs.values("pk"))

    def export(self, user: Any, operator: Any) -> Iterator[dict[str, Any]]:
        """What was said in their own turns. State and tool results may be private."""
        for case in self.of_user(user, operator).filter(Q(user=user) | Q(thread__user=user)).order_by("pk"):
            spec, alone = case.spec, not case.people.exclude(pk=user.pk).exists()
            answers = Run.objects.filter(pk__in=case.results.values("run_id")).order_by("created_at")
            yield {
                "name": case.name,
                "agent": case.agent,
                "createdAt": case.created_at.isoformat(),
                "prompt": spec.prompt,
                "history": [{"role": turn.role, "text": turn.text} for turn in spec.history if alone],
                "answersInEvaluations": list(answers.values_list("text", flat=True)),
            }

    def scrub(self, thread: Thread, clean: Callable[[Any], Any]) -> Iterator[tuple[Model, str, Any]]:
        for case in self.of_thread(thread):
            content = json.loads(case.content)
            yield case, "content", json.dumps(_scrubbed(content, clean), ensure_ascii=False)
            # A name that was cut from the prompt may end in the middle of the text. The number keeps it unique.
            start, cut, _rest = case.name.partition("…")
            prompt = " ".join(content["prompt"].split())
            name = clean(prompt if cut and prompt.startswith(start) else case.name)
            yield case, "name", f"{name[: min(len(case.name) + 20, 180)]} #{case.pk}"
        # A trial's thread has the id of its result. `text_removed` then empties the reasons.
        for result in Result.objects.filter(pk=thread.pk):
            yield result, "checks", [check | {"reason": clean(check["reason"])} for check in result.checks]

    def redacted(self, thread: Thread) -> None:
        """A trial's result keeps its outcome, and loses the reasons, which quote the transcript."""
        if not thread.trial or not (result := Result.objects.select_for_update().filter(pk=thread.pk).first()):
            return
        result.error = ""
        if result.status in PENDING:
            result.status, result.error_code = Result.Status.NOT_RUN, "thread_deleted"
            result.error = gettext("Its transcript was redacted or deleted.")
            Thread.objects.filter(pk=result.judge_thread_id).delete()
        result.checks = [check | {"reason": ""} for check in result.checks]
        result.unrecorded = [call | {"arguments": {}} for call in result.unrecorded]
        result.save()

    def text_removed(self, thread: Thread) -> None:
        """A result may repeat the text in other words, or come from before the case was edited."""
        self.of_thread(thread).update(updated_at=timezone.now())
        Result.objects.filter(case__thread=thread).delete()
        self.redacted(thread)


def _scrubbed(value: Any, clean: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [_scrubbed(item, clean) for item in value]
    if not isinstance(value, dict):
        return clean(value)
    return {
        key: item if key in NOT_CONTENT else clean(item) if key in DATA else _scrubbed(item, clean)
        for key, item in value.items()
    }


@receiver(pre_delete, sender=Thread)
def _detach_cases(instance: Thread, **kwargs: Any) -> None:
    """A saved case outlives a thread that is pruned. A client may use the thread's id again."""
    # Nobody chose to keep a turn that was only sampled.
    Case.objects.filter(thread=instance, listed=False).delete()
    for case in Case.objects.filter(thread=instance).only("pk"):
        # A visitor may have logged in since the case was made.
        if instance.user_id is not None:
            case.people.add(instance.user_id)
        Case.objects.filter(pk=case.pk).update(thread=None)
