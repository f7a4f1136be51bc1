from typing import Any

from django.contrib.auth.decorators import login_required
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from project import environment
from project.shop import logins, scripted
from project.shop.agents import THRESHOLD
from project.shop.models import Order


def visible_orders(request: HttpRequest) -> QuerySet[Order]:
    orders = Order.objects.select_related("customer").prefetch_related("refunds__approved_by")
    assert request.user.is_authenticated
    return orders if request.user.has_perm("shop.view_order") else orders.filter(customer=request.user)


@login_required
def order_list(request: HttpRequest) -> HttpResponse:
    return render(request, "shop/order_list.html", {"orders": visible_orders(request)})


@login_required
def order_detail(request: HttpRequest, number: int) -> HttpResponse:
    order = get_object_or_404(visible_orders(request), number=number)
    return render(request, "shop/order_detail.html", {"order": order})


def demo_notices(request: HttpRequest) -> dict[str, Any]:
    """A context processor: what the pages say about the demo itself."""
    return {
        "sample_logins": logins.ROLES if environment.has_sample_logins() else {},
        "sample_password": logins.PASSWORD,
        "suggestions": scripted.SUGGESTIONS if environment.model() == environment.SCRIPTED_MODEL else [],
        "threshold": THRESHOLD,
    }
