"""The base of every admin page: read-only, on the primary database, and outside ATOMIC_REQUESTS."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.utils import quote
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseNotAllowed, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import NoReverseMatch, URLPattern, path, reverse
from django.utils.html import format_html
from django.utils.http import urlencode

from agentenkit import access, web
from agentenkit.actions.operator_access import DELETE
from agentenkit.admin import formatting
from agentenkit.definitions import copies
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT
from agentenkit.errors import Refused
from agentenkit.models import Worker
from agentenkit.models.thread import load_subject

View = Callable[..., HttpResponse]


@dataclass(frozen=True)
class RunButton:
    label: Any
    url_name: str
    permissions: Collection[str]


_run_buttons: dict[str, RunButton] = {}


def add_run_button(label: Any, url_name: str, *, permissions: Collection[str] = ()) -> None:
    """It posts to the admin's URL of that name, with the run's id. That view must check access itself."""
    _run_buttons[url_name] = RunButton(label, f"admin:{url_name}", permissions)


def can_read(request: HttpRequest) -> bool:
    return request.user.has_perm(READ_TRANSCRIPT)


class ReadOnlyAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    # Extra views, by route. Each is the method "<name>_view", and its URL is "<app>_<model>_<name>".
    routes: dict[str, str] = {}

    class Media:
        css = {"all": ["agentenkit/admin/console.css"]}
        js = [f"agentenkit/admin/{name}.js" for name in ("answer", "live", "reply", "submit_once")]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """Django asks this for each row in a cascade. Whoever may delete a user may also delete their rows."""
        match = request.resolver_match
        return obj is not None and match is not None and not (match.url_name or "").startswith("agentenkit_")

    def has_moderate_permission(self, request: HttpRequest) -> bool:
        return access.is_operator(request.user)

    def has_erase_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perms([MODERATE, DELETE])

    def get_urls(self) -> list[URLPattern]:
        """An action commits by itself, so that a thread is never locked for the rest of a request."""
        prefix = f"{self.opts.app_label}_{self.opts.model_name}"
        patterns = [
            path(route, self.wrap_view(getattr(self, f"{name}_view")), name=f"{prefix}_{name}")
            for route, name in self.routes.items()
        ]
        # A report has its own view at "", and no rows.
        patterns += [] if "" in self.routes else super().get_urls()
        for pattern in patterns:
            pattern.callback = transaction.non_atomic_requests(web.view_on_primary(pattern.callback))
        return patterns

    def wrap_view(self, view: View) -> View:
        @wraps(view)
        def checked(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            if not self.has_view_permission(request):
                raise PermissionDenied
            try:
                return view(request, **kwargs)
            except Refused as refusal:
                raise Http404 if refusal.reason == "not_found" else PermissionDenied from None

        admin_view = self.admin_site.admin_view(checked)

        @wraps(admin_view)
        def wrapper(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            web.keep_session_cookie(request)
            return admin_view(request, **kwargs)

        return wrapper

    def url(self, name: str, *args: object) -> str:
        """Such as `url("run_change", run.pk)`. Empty if the host took that page off its site."""
        try:
            return reverse(f"admin:agentenkit_{name}", args=args, current_app=self.admin_site.name)
        except NoReverseMatch:
            return ""

    def batch_url(self, view: str, name: str) -> str:
        return f"{self.url(f'batch_{view}')}?{urlencode({'name': name})}"

    def link(self, request: HttpRequest, model: str, pk: object, text: object = "") -> str:
        """Only the text, if the operator may not open that page."""
        if not pk:
            return ""
        url = request.user.has_perm(f"agentenkit.view_{model}") and self.url(f"{model}_change", pk)
        text = text or formatting.short_id(pk)
        return format_html('<a href="{}">{}</a>', url, text) if url else str(text)

    def subject_link(self, request: HttpRequest, key: str) -> str:
        """The subject's name, if the operator may open its page. Otherwise its key."""
        subject = load_subject(key)
        if subject is None or not self.admin_site.is_registered(type(subject)):
            return key
        page, opts = self.admin_site.get_model_admin(type(subject)), subject._meta
        if not (page.get_object(request, str(subject.pk)) and page.has_view_or_change_permission(request, subject)):
            return key
        name = f"admin:{opts.app_label}_{opts.model_name}_change"
        url = reverse(name, args=[quote(subject.pk)], current_app=self.admin_site.name)
        return format_html('<a href="{}">{}</a>', url, subject)

    def shared_context(self, request: HttpRequest) -> dict[str, Any]:
        request.current_app = self.admin_site.name
        # A poll must not use up the messages that are meant for the next page, which may be in another tab.
        polled: dict[str, Any] = {"messages": []} if "Agentenkit" in request.headers else {}
        return polled | {
            "can_read": can_read(request),
            "can_view_calls": request.user.has_perm("agentenkit.view_toolcall"),
            "can_moderate": self.has_moderate_permission(request),
            "can_erase": self.has_erase_permission(request),
            "run_buttons": [each for each in _run_buttons.values() if request.user.has_perms(each.permissions)],
            "copies": copies.registered.values(),
            "no_worker": not Worker.alive().exists(),
        }

    def render(self, request: HttpRequest, template: str, title: object, **context: Any) -> TemplateResponse:
        # The breadcrumbs end in `original`.
        frame = {"title": title, "original": title, "opts": self.opts, "media": self.media, "has_view_permission": True}
        context = self.admin_site.each_context(request) | self.shared_context(request) | frame | context
        return TemplateResponse(request, f"admin/agentenkit/{template}.html", context)

    def run_action(
        self, request: HttpRequest, action: Callable[[], str], back: str, form: forms.BaseForm | None = None
    ) -> HttpResponse:
        """Run `action`, and redirect with its message or the reason for its refusal. A `form` gets that as an error."""
        if request.method != "POST":
            return HttpResponseNotAllowed(["POST"])
        try:
            self.message_user(request, action(), messages.SUCCESS)
        except Refused as refusal:
            if refusal.reason in ("forbidden", "not_found"):
                raise
            # After a conflict the form is out of date.
            if form is None or refusal.reason == "conflict":
                self.message_user(request, refusal.message, messages.ERROR)
            else:
                form.add_error(None, refusal.message)
        return HttpResponseRedirect(back)

    def submit(
        self, request: HttpRequest, form: forms.BaseForm, action: Callable[[], str], back: str
    ) -> HttpResponse | None:
        """None if the form must be shown: it is unbound or has errors."""
        response = self.run_action(request, action, back, form) if form.is_valid() else None
        return None if form.errors else response


def posted(request: HttpRequest) -> Any:
    return request.POST if request.method == "POST" else None
