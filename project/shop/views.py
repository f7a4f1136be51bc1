from typing import Any

from django.contrib.auth.decorators import login_required, permission_required
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.safestring import SafeString
from django.views.decorators.http import require_POST
from markdown_it import MarkdownIt

from agentenkit import send_event
from agentenkit.models import ToolCall
from project import environment
from project.shop import logins, scripted
from project.shop.agents import DEVELOPER_REPLIED, THRESHOLD
from project.shop.forms import AddressForm, FilterForm, ReplyForm
from project.shop.models import Article, Order, Question


def visible_orders(request: HttpRequest) -> QuerySet[Order]:
    orders = Order.objects.select_related("customer").prefetch_related("refunds__approved_by")
    assert request.user.is_authenticated
    return orders if request.user.has_perm("shop.view_order") else orders.filter(customer=request.user)


@login_required
def order_list(request: HttpRequest) -> HttpResponse:
    # htmx posts the filters with an address, since it does not keep them in the page's URL.
    posted = {name: request.POST[name] for name in FilterForm.base_fields if name in request.POST}
    orders, filters = visible_orders(request), FilterForm(posted or request.GET)
    address = AddressForm(orders.filter(customer_id=request.user.pk), request.POST or None)
    if address.is_valid():
        address.save()
        return redirect(reverse("orders", query=posted) if posted else request.get_full_path())
    context = {"orders": filters.narrow(orders), "filters": filters, "address": address}
    return render(request, "shop/order_list.html", context)


@login_required
def order_detail(request: HttpRequest, number: int) -> HttpResponse:
    order = get_object_or_404(visible_orders(request), number=number)
    return render(request, "shop/order_detail.html", {"order": order})


@login_required
def help_desk(request: HttpRequest) -> HttpResponse:
    suggestions = scripted.HELP_DESK_SUGGESTIONS if environment.is_scripted() else []
    context = {"suggestions": suggestions, "articles": Article.visible_to(request.user)}
    return render(request, "shop/help_desk.html", context)


@login_required
def article(request: HttpRequest, slug: str) -> HttpResponse:
    articles = Article.visible_to(request.user)
    found = get_object_or_404(articles, slug=slug)
    # This preset escapes HTML and refuses unsafe links.
    body = SafeString(MarkdownIt("js-default").render(found.text))
    return render(request, "shop/article.html", {"article": found, "body": body, "articles": articles})


def questions() -> QuerySet[Question]:
    """A chat that was stopped, taken over or deleted no longer waits for its reply."""
    call = ToolCall.objects.filter(pk=OuterRef("call"))
    return Question.objects.annotate(
        awaited=Exists(call.filter(status=ToolCall.Status.WAITING)),
        delivered=Exists(call.filter(status=ToolCall.Status.DONE)),
    )


@login_required
@permission_required("shop.change_question", raise_exception=True)
def question_list(request: HttpRequest) -> HttpResponse:
    return render(request, "shop/question_list.html", {"questions": questions().select_related("customer")[:50]})


@require_POST
@permission_required("shop.change_question", raise_exception=True)
@transaction.atomic
def reply(request: HttpRequest, pk: int) -> HttpResponse:
    form = ReplyForm(request.POST)
    # The first reply counts. The event is sent with the commit, and wakes the run that waits for it.
    if form.is_valid() and Question.objects.filter(pk=pk, reply="").update(reply=form.cleaned_data["reply"]):
        send_event(DEVELOPER_REPLIED, key=pk, data=form.cleaned_data)
    return redirect("questions")


def demo_notices(request: HttpRequest) -> dict[str, Any]:
    """A context processor: what the pages say about the demo itself."""
    return {
        "sample_logins": logins.ROLES if environment.has_sample_logins() else {},
        "sample_password": logins.PASSWORD,
        "suggestions": scripted.SUGGESTIONS if environment.is_scripted() else [],
        "threshold": THRESHOLD,
    }
