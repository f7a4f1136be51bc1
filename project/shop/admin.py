from django.contrib import admin
from django.http import HttpRequest

from project.shop.models import Order, Refund


@admin.register(Order)
class OrderAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["number", "customer", "item", "total", "status", "placed_on"]
    list_filter = ["status"]


@admin.register(Refund)
class RefundAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """Only the support desk makes refunds, since it checks the amount and who approved."""

    list_display = ["order", "amount", "reason", "approved_by", "created_at"]
    list_select_related = ["order", "approved_by"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Refund | None = None) -> bool:
        return False
