"""The page on which people see and delete what agents remember of them."""

import uuid

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django_htmx.middleware import HtmxDetails

from agentenkit import memory, web
from agentenkit.ui.views import http

PER_PAGE = 50


@http.view("GET")
def page(request: HttpRequest) -> HttpResponse:
    htmx = HtmxDetails(request)
    return _render(request, "list" if htmx and not (htmx.boosted or htmx.history_restore_request) else "page")


def _render(request: HttpRequest, template: str) -> HttpResponse:
    user = web.user_of(request)
    memories = Paginator(memory.of(user), PER_PAGE).get_page(request.GET.get("page"))
    context = {"memories": memories, "logged_in": user.is_authenticated}
    return render(request, f"agentenkit/memories/{template}.html", context)


@http.view("POST")
def forget(request: HttpRequest, memory_id: uuid.UUID) -> HttpResponse:
    memory.forget(web.user_of(request), memory_id)
    return _render(request, "list") if HtmxDetails(request) else http.form_response(request)


@http.view("POST")
def forget_all(request: HttpRequest) -> HttpResponse:
    memory.forget_all(web.user_of(request))
    return _render(request, "list") if HtmxDetails(request) else http.form_response(request)
