from typing import Any

from django import forms
from django.db.models import QuerySet
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from project.shop.models import Order


class FilterForm(forms.Form):
    status = forms.ChoiceField(label=_("Status"), choices=[("all", _("All")), *Order.Status.choices], required=False)
    item = forms.CharField(label=_("Item"), max_length=200, required=False)

    def narrow(self, orders: QuerySet[Order]) -> QuerySet[Order]:
        if not self.is_valid():
            return orders
        if self.cleaned_data["status"] in Order.Status.values:
            orders = orders.filter(status=self.cleaned_data["status"])
        return orders.filter(item__icontains=self.cleaned_data["item"])


class AddressForm(forms.Form):
    order = forms.ModelChoiceField(Order.objects.none(), label=pgettext_lazy("purchase", "Order"), empty_label=None)
    address = forms.CharField(label=_("New address"), max_length=200)

    def __init__(self, orders: QuerySet[Order], data: Any = None) -> None:
        super().__init__(data)
        self.orders = orders.filter(status=Order.Status.PACKING)
        self.fields["order"].queryset = self.orders  # type: ignore[attr-defined]

    def save(self) -> None:
        self.orders.filter(pk=self.cleaned_data["order"].pk).update(address=self.cleaned_data["address"])


class ReplyForm(forms.Form):
    reply = forms.CharField(max_length=2000)
