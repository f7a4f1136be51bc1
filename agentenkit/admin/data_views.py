"""The views that export and delete: a thread, one of its files, or all the data of a user."""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.http import content_disposition_header, urlencode
from django.utils.translation import gettext as _

from agentenkit.actions import admin_search, data, erasure, operator_access
from agentenkit.admin.base import can_read
from agentenkit.admin.live_pages import ThreadRowAdmin
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT
from agentenkit.errors import Refused
from agentenkit.models import Thread
from agentenkit.utils.values import clean_text

LISTED_USERS = 20
FORMATS = {"json": ("json", "application/json"), "markdown": ("md", "text/markdown; charset=utf-8")}


class DataViews(ThreadRowAdmin):
    routes = {
        "<uuid:pk>/export/<slug:form>/": "export",
        "<uuid:pk>/file/<uuid:file_id>/": "file",
        "<uuid:pk>/user/export/<slug:form>/": "export_user",
        "<uuid:pk>/user/erase/": "erase_user",
        # These name the user in the query string, so they also serve one who has no thread.
        "user/": "user",
        "user/export/<slug:form>/": "export_user",
        "user/erase/": "erase_user",
    }

    def export_view(self, request: HttpRequest, pk: uuid.UUID, form: str) -> HttpResponse:
        extension, media_type = _format(form)
        return _download(data.export_thread(pk, form, operator=request.user), f"thread-{pk}.{extension}", media_type)

    def export_user_view(self, request: HttpRequest, form: str, pk: uuid.UUID | None = None) -> HttpResponse:
        operator_access.require(request.user, READ_TRANSCRIPT)
        extension, media_type = _format(form)
        user = self.user_of(request, pk)
        return _download(data.export_user(user, form, operator=request.user), f"user-{user.pk}.{extension}", media_type)

    def file_view(self, request: HttpRequest, pk: uuid.UUID, file_id: uuid.UUID) -> HttpResponse:
        thread = operator_access.thread_for(request.user, pk, READ_TRANSCRIPT)
        attachment = get_object_or_404(thread.attachments, pk=file_id)
        if (content := attachment.read()) is None:
            raise Http404
        return _download(content, attachment.name, "application/octet-stream")

    def user_view(self, request: HttpRequest) -> HttpResponse:
        if not (can_read(request) or self.has_erase_permission(request)):
            raise PermissionDenied
        login = clean_text(request.GET.get("login", "").strip())
        named = admin_search.users_with_login(login).order_by("pk")[:LISTED_USERS] if login else []
        users = [(user.get_username(), urlencode({"user": user.pk})) for user in named if _may_see(request, user)]
        return self.render(request, "user", _("Export or erase a user's data"), login=login, users=users)

    def erase_user_view(self, request: HttpRequest, pk: uuid.UUID | None = None) -> HttpResponse:
        operator_access.require(request.user, MODERATE, operator_access.DELETE)
        user = self.user_of(request, pk)

        def erase() -> str:
            data.erase_user(user, operator=request.user)
            return _("The data of %s was erased.") % str(user.get_username())

        if request.method == "POST":
            return self.run_action(request, erase, self.url("thread_changelist"))
        count = self.get_queryset(request).filter(user=user).count()
        title = _("Erase the data of %s?") % user.get_username()
        back = self.url("thread_change", pk) if pk else self.url("thread_user")
        return self.render(request, "erase", title, back=back, count=count)

    def user_of(self, request: HttpRequest, pk: uuid.UUID | None) -> Any:
        """The user of the thread `pk`, or else the one that the query string names."""
        if pk:
            user = self.get_object_or_404(request, pk).user
        else:
            try:
                user = get_user_model()._base_manager.filter(pk=clean_text(request.GET.get("user", ""))).first()
            except (ValidationError, ValueError):
                user = None
        if user and _may_see(request, user):
            return user
        raise Http404

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_delete_permission(request, obj) or self.has_erase_permission(request)

    def get_deleted_objects(
        self, objs: Any, request: HttpRequest
    ) -> tuple[list[Any], dict[str, int], set[str], list[str]]:
        """List only the threads. Django would load and list each of their messages and events."""
        listed = [self.link(request, "thread", thread.pk, thread.pk) for thread in objs]
        return listed, {str(self.opts.verbose_name_plural): len(listed)}, set(), []

    def delete_model(self, request: HttpRequest, obj: Thread) -> None:
        # Refused only if it was deleted in the meantime.
        with suppress(Refused):
            data.delete_thread(request.user, obj.pk)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Thread]) -> None:
        for thread in queryset:
            self.delete_model(request, thread)


def _may_see(request: HttpRequest, user: Any) -> bool:
    """A tenant's operator must not learn who else has an account."""
    return operator_access.sees_all(request.user) or erasure.has_data(user, request.user)


def _format(form: str) -> tuple[str, str]:
    if form not in FORMATS:
        raise Http404
    return FORMATS[form]


def _download(content: bytes | Iterable[str], name: str, media_type: str) -> HttpResponse:
    response = HttpResponse(content, content_type=media_type)
    response["Content-Disposition"] = content_disposition_header(True, " ".join(name.split())) or ""
    response["X-Content-Type-Options"] = "nosniff"
    return response
