"""The operators' pages for cases, evaluations and versions."""

from django.utils.translation import gettext_lazy as _

from agentenkit.admin import add_audit_actions, add_pages, add_run_button
from agentenkit.contrib.evals.admin.cases import SAVE, CaseAdmin
from agentenkit.contrib.evals.admin.evaluations import EvaluationAdmin
from agentenkit.contrib.evals.models import Case, Evaluation, Version
from agentenkit.contrib.evals.versions.admin import VersionAdmin

add_pages({Case: CaseAdmin, Evaluation: EvaluationAdmin, Version: VersionAdmin})
add_run_button(_("Save as a case"), "agentenkit_evals_case_from_run", permissions=SAVE)
add_audit_actions(
    {
        "case_saved": _("Saved a case"),
        "case_changed": _("Changed a case"),
        "case_deleted": _("Deleted a case"),
        "cases_imported": _("Imported cases"),
        "cases_exported": _("Exported cases"),
        "eval_started": _("Started an evaluation"),
        "eval_cancelled": _("Cancelled an evaluation"),
        "eval_deleted": _("Deleted an evaluation"),
        "version_drafted": _("Drafted a version"),
        "version_tried": _("Tried a version in a chat"),
        "version_published": _("Published a version to all"),
        "version_shared": _("Published a version to a share"),
        "version_rolled_back": _("Rolled back a version"),
        "version_withdrawn": _("Withdrew all versions"),
    }
)
