"""The page on which people see and delete what agents remember of them."""

import uuid

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path

from agentenkit import memory, web
from agentenkit.ui.views import http

PER_PAGE = 50


@http.view("GET")
def page(request: HttpRequest) -> HttpResponse:
    user = web.user_of(request)
    memories = Paginator(memory.of(user), PER_PAGE).get_page(request.GET.get("page"))
    context = {"memories": memories, "logged_in": user.is_authenticated}
    return render(request, "agentenkit/memories/page.html", context)


@http.view("POST")
def forget(request: HttpRequest, memory_id: uuid.UUID) -> HttpResponse:
    memory.forget(web.user_of(request), memory_id)
    return http.done(request)


@http.view("POST")
def forget_all(request: HttpRequest) -> HttpResponse:
    memory.forget_all(web.user_of(request))
    return http.done(request)


urlpatterns = [
    path("memories/", page, name="memories"),
    path("memories/forget/", forget_all, name="forget_memories"),
    path("memories/<uuid:memory_id>/forget/", forget, name="forget_memory"),
]
