"""What every page of the console shares: it edits no row, and it opts out of ATOMIC_REQUESTS."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseNotAllowed, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import NoReverseMatch, URLPattern, path, reverse
from django.utils.html import format_html

from agentenkit import access, web
from agentenkit.actions.operator_access import DELETE
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT
from agentenkit.errors import Refused
from agentenkit.models import Worker

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

View = Callable[..., HttpResponse]


def can_read(request: HttpRequest) -> bool:
    return request.user.has_perm(READ_TRANSCRIPT)


class ConsoleAdmin(ModelAdmin):
    # Further views, by route. Each is the method "<name>_view", and its URL is "agentenkit_<model>_<name>".
    routes: dict[str, str] = {}

    class Media:
        css = {"all": ["agentenkit/admin/console.css"]}
        js = ["agentenkit/admin/live.js"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """The host's admin asks this of each row that goes with a user. Whoever may delete the user may."""
        match = request.resolver_match
        return obj is not None and match is not None and not (match.url_name or "").startswith("agentenkit_")

    def has_moderate_permission(self, request: HttpRequest) -> bool:
        return access.is_operator(request.user)

    def has_erase_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perms([MODERATE, DELETE])

    def get_urls(self) -> list[URLPattern]:
        return self.own_urls() + as_our_views(super().get_urls())

    def own_urls(self) -> list[URLPattern]:
        prefix = f"agentenkit_{self.opts.model_name}"
        views = [(route, self.guarded(getattr(self, f"{name}_view")), name) for route, name in self.routes.items()]
        return as_our_views([path(route, view, name=f"{prefix}_{name}") for route, view, name in views])

    def guarded(self, view: View) -> View:
        @wraps(view)
        def guard(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            if not self.has_view_permission(request):
                raise PermissionDenied
            try:
                return view(request, **kwargs)
            except Refused as refusal:
                raise Http404 if refusal.reason == "not_found" else PermissionDenied from None

        admitted = self.admin_site.admin_view(guard)

        @wraps(admitted)
        def route(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            web.spare_session_cookie(request)
            return admitted(request, **kwargs)

        return route

    def url(self, name: str, *args: object) -> str:
        """Such as `url("run_change", run.pk)`. Empty if the host took that page off its site."""
        try:
            return reverse(f"admin:agentenkit_{name}", args=args, current_app=self.admin_site.name)
        except NoReverseMatch:
            return ""

    def link(self, model: str, pk: object, text: object = "") -> str:
        return format_html('<a href="{}">{}</a>', self.url(f"{model}_change", pk), text or str(pk)[:8]) if pk else ""

    def shared_context(self, request: HttpRequest) -> dict[str, Any]:
        request.current_app = self.admin_site.name
        return {
            "can_read": can_read(request),
            "can_moderate": self.has_moderate_permission(request),
            "can_erase": self.has_erase_permission(request),
            "no_worker": not Worker.alive().exists(),
        }

    def page(self, request: HttpRequest, template: str, title: object, **context: Any) -> TemplateResponse:
        # The breadcrumbs end in `original`.
        frame = {"title": title, "original": title, "opts": self.opts, "media": self.media, "has_view_permission": True}
        context = self.admin_site.each_context(request) | self.shared_context(request) | frame | context
        return TemplateResponse(request, f"admin/agentenkit/{template}.html", context)

    def act(self, request: HttpRequest, action: Callable[[], str], back: str) -> HttpResponse:
        """A button: do `action`, and show what it says or why it was refused."""
        if request.method != "POST":
            return HttpResponseNotAllowed(["POST"])
        try:
            self.message_user(request, action(), messages.SUCCESS)
        except Refused as refusal:
            self.message_user(request, explain(refusal), messages.ERROR)
        return HttpResponseRedirect(back)

    def submit(
        self, request: HttpRequest, form: forms.BaseForm, action: Callable[[], str], back: str
    ) -> HttpResponse | None:
        """A form: as `act`, but None if it is to be shown, with its errors and what was typed."""
        if form.is_valid():
            try:
                self.message_user(request, action(), messages.SUCCESS)
                return HttpResponseRedirect(back)
            except Refused as refusal:
                if refusal.reason == "conflict":
                    # The form is about what no longer is, so it must be drawn anew.
                    self.message_user(request, refusal.message, messages.ERROR)
                    return HttpResponseRedirect(back)
                form.add_error(None, explain(refusal))
        return None


def as_our_views(patterns: list[URLPattern]) -> list[URLPattern]:
    """They read no replica. An action commits by itself, so that a thread is never locked for the rest of a request."""
    for pattern in patterns:
        pattern.callback = transaction.non_atomic_requests(web.reads_primary(pattern.callback))
    return patterns


def explain(refusal: Refused) -> str:
    """A refusal's words, unless it is one of access, which `guarded` makes an error page."""
    if refusal.reason in ("forbidden", "not_found"):
        raise refusal
    return refusal.message


def posted(request: HttpRequest) -> Any:
    return request.POST if request.method == "POST" else None
