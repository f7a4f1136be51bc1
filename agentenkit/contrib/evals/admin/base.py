from typing import Any

from django.contrib import admin
from django.http import Http404, HttpRequest
from django.utils.text import capfirst

from agentenkit.admin import ReadOnlyAdmin
from agentenkit.contrib.evals.visibility import EVALUATE, READ


class EvalsAdmin(ReadOnlyAdmin):
    """Django's permissions, for those who may also read transcripts."""

    list_filter = ["agent", "scope"]
    list_per_page = list_max_show_all = 100
    show_full_result_count = preserve_filters = False
    show_facets = admin.ShowFacets.NEVER

    class Media:
        css = {"all": ["agentenkit/evals/admin.css"]}

    def may(self, request: HttpRequest, *verbs: str) -> bool:
        """Whether the operator may do any of these."""
        names = [f"{self.opts.app_label}.{verb}_{self.opts.model_name}" for verb in verbs]
        return request.user.has_perm(READ) and any(map(request.user.has_perm, names))

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, "view", "change")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "add")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, "delete")

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return lookup in self.list_filter

    def get_object_or_404(self, request: HttpRequest, pk: object) -> Any:
        if self.has_view_permission(request) and (row := self.get_object(request, str(pk))):
            return row
        raise Http404

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> Any:
        context = {"title": capfirst(self.opts.verbose_name_plural), "can_evaluate": request.user.has_perms(EVALUATE)}
        return super().changelist_view(request, context)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Django would also list each of their results."""
        listed = [str(row) for row in objs]
        return listed, {str(self.opts.verbose_name_plural): len(listed)}, set(), []

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        self.delete_queryset(request, self.model.objects.filter(pk=obj.pk))

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        """Django's log would keep the name, out of erasure's reach. The audit record has the deletion."""
        return []
