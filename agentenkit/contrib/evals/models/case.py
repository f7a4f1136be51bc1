import hashlib
import json
from typing import TYPE_CHECKING

from django.conf import settings
from django.db import models
from django.utils.translation import gettext_lazy as _

from agentenkit.models import Thread

if TYPE_CHECKING:
    from agentenkit.contrib.evals.spec import CaseSpec


class Case(models.Model):
    """A prompt with all that is needed to try it again, and what is expected of the answer."""

    agent = models.CharField(_("agent"), max_length=100)
    scope = models.CharField(_("scope"), max_length=200, blank=True)
    name = models.CharField(_("name"), max_length=200)
    # The rest of its `CaseSpec`, as JSON text, since PostgreSQL's jsonb would reorder the keys of a tool's result.
    content = models.TextField()
    # False for one that was made for a single evaluation, from a file or a sample of real turns.
    listed = models.BooleanField(default=True)

    # Where it was made from. It outlives a thread that is pruned.
    thread = models.ForeignKey(
        Thread, models.DO_NOTHING, null=True, db_constraint=False, related_name="+", verbose_name=_("thread")
    )
    run_id = models.UUIDField(_("run"), null=True, db_index=True)
    # Who sent the prompt.
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    # Everyone whose words it holds. Erasing any of them deletes it.
    people = models.ManyToManyField(settings.AUTH_USER_MODEL, related_name="+")

    created_at = models.DateTimeField(_("created"), auto_now_add=True)
    updated_at = models.DateTimeField(_("updated"), auto_now=True)

    class Meta:
        verbose_name = _("case")
        verbose_name_plural = _("cases")
        constraints = [
            models.UniqueConstraint(
                fields=["agent", "scope", "name"], condition=models.Q(listed=True), name="agentenkit_evals_case_name"
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.content.encode()).hexdigest()[:16]

    @property
    def spec(self) -> "CaseSpec":
        from agentenkit.contrib.evals.spec import CaseSpec

        return CaseSpec.model_validate({"name": self.name, **json.loads(self.content)})

    @spec.setter
    def spec(self, spec: "CaseSpec") -> None:
        data = spec.dump()
        self.name, self.content = data.pop("name"), json.dumps(data, ensure_ascii=False)
