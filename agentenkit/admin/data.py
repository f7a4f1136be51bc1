"""The views that export and delete: a thread, one of its files, or all the data of its user."""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.http import content_disposition_header
from django.utils.translation import gettext as _

from agentenkit.actions import data, oversight
from agentenkit.admin.rows import Rows
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT
from agentenkit.errors import Refused
from agentenkit.models import Thread

FORMATS = {"json": ("json", "application/json"), "markdown": ("md", "text/markdown; charset=utf-8")}


class DataViews(Rows):
    routes = {
        "<uuid:pk>/export/<slug:form>/": "export",
        "<uuid:pk>/file/<uuid:file_id>/": "file",
        "<uuid:pk>/user/export/<slug:form>/": "export_user",
        "<uuid:pk>/user/erase/": "erase_user",
    }

    def export_view(self, request: HttpRequest, pk: uuid.UUID, form: str) -> HttpResponse:
        extension, media_type = _format(form)
        return _download(data.export_thread(pk, form, operator=request.user), f"thread-{pk}.{extension}", media_type)

    def export_user_view(self, request: HttpRequest, pk: uuid.UUID, form: str) -> HttpResponse:
        extension, media_type = _format(form)
        user = self.user_of(request, pk)
        return _download(data.export_user(user, form, operator=request.user), f"user-{user.pk}.{extension}", media_type)

    def file_view(self, request: HttpRequest, pk: uuid.UUID, file_id: uuid.UUID) -> HttpResponse:
        thread = oversight.thread_for(request.user, pk, READ_TRANSCRIPT)
        if attachment := thread.attachments.filter(pk=file_id).first():
            with suppress(FileNotFoundError), attachment.file.open("rb") as file:
                return _download(file.read(), attachment.name, "application/octet-stream")
        raise Http404

    def erase_user_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        oversight.require(request.user, MODERATE, oversight.DELETE)
        user = self.user_of(request, pk)

        def erase() -> str:
            data.erase_user(user, operator=request.user)
            return _("The data of %s was erased.") % str(user.get_username())

        if request.method == "POST":
            return self.act(request, erase, self.url("thread_changelist"))
        count = self.get_queryset(request).filter(user=user).count()
        title = _("Erase the data of %s?") % user.get_username()
        return self.page(request, "erase", title, original=self.row(request, pk), count=count)

    def user_of(self, request: HttpRequest, pk: uuid.UUID) -> Any:
        if user := self.row(request, pk).user:
            return user
        raise Http404

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_delete_permission(request, obj) or request.user.has_perms([MODERATE, oversight.DELETE])

    def get_deleted_objects(
        self, objs: Any, request: HttpRequest
    ) -> tuple[list[Any], dict[str, int], set[str], list[str]]:
        """The threads alone, where Django would load and list each of their messages and events."""
        listed = [self.link("thread", thread.pk, thread.pk) for thread in objs]
        return listed, {str(self.opts.verbose_name_plural): len(listed)}, set(), []

    def delete_model(self, request: HttpRequest, obj: Thread) -> None:
        # Refused only if it has just gone.
        with suppress(Refused):
            data.delete_thread(request.user, obj.pk)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Thread]) -> None:
        for thread in queryset:
            self.delete_model(request, thread)


def _format(form: str) -> tuple[str, str]:
    if form not in FORMATS:
        raise Http404
    return FORMATS[form]


def _download(content: bytes | Iterable[str], name: str, media_type: str) -> HttpResponse:
    response = HttpResponse(content, content_type=media_type)
    response["Content-Disposition"] = content_disposition_header(True, " ".join(name.split())) or ""
    response["X-Content-Type-Options"] = "nosniff"
    return response
