from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from project.shop.models import Article, Order, Refund


@admin.register(Article)
class ArticleAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["title", "staff_only"]
    prepopulated_fields = {"slug": ["title"]}


@admin.register(Order)
class OrderAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    list_display = ["number", "customer", "item", "total", "status", "placed_on"]
    list_filter = ["status"]
    search_fields = ["item", "customer__username"]
    actions = ["mark_delivered"]

    @admin.action(description=gettext_lazy("Mark as delivered"), permissions=["change"])
    def mark_delivered(self, request: HttpRequest, queryset: QuerySet[Order]) -> None:
        count = queryset.filter(status=Order.Status.SHIPPED).update(status=Order.Status.DELIVERED)
        self.message_user(request, _("Shipped orders that are now delivered: %s.") % count)


@admin.register(Refund)
class RefundAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """Only the support desk makes refunds, since it checks the amount and who approved."""

    list_display = ["order", "amount", "reason", "approved_by", "created_at"]
    list_select_related = ["order", "approved_by"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Refund | None = None) -> bool:
        return False
