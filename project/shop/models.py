from decimal import Decimal
from typing import Any

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils.translation import gettext_lazy as _


class Order(models.Model):
    class Status(models.TextChoices):
        PACKING = "packing", _("Packing")
        SHIPPED = "shipped", _("Shipped")
        DELIVERED = "delivered", _("Delivered")

    number = models.PositiveIntegerField(_("number"), primary_key=True)
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="orders")
    item = models.CharField(_("item"), max_length=200)
    total = models.DecimalField(_("total"), max_digits=8, decimal_places=2)
    status = models.CharField(_("status"), max_length=20, choices=Status, default=Status.PACKING)
    placed_on = models.DateField(_("placed on"))
    arrives_on = models.DateField(_("arrives on"))
    address = models.CharField(_("address"), max_length=200, blank=True, db_default="")

    class Meta:
        ordering = ["-number"]
        permissions = [("request_refund", "Can request refunds"), ("approve_refund", "Can approve large refunds")]

    def __str__(self) -> str:
        return _("Order %(number)s") % {"number": self.number}

    def get_absolute_url(self) -> str:
        return reverse("order", args=[self.number])

    @property
    def refunded(self) -> Decimal:
        return sum((refund.amount for refund in self.refunds.all()), Decimal("0.00"))

    @property
    def refundable(self) -> Decimal:
        return self.total - self.refunded


class Refund(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="refunds")
    amount = models.DecimalField(_("amount"), max_digits=8, decimal_places=2)
    reason = models.CharField(_("reason"), max_length=200, blank=True)
    approved_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    created_at = models.DateTimeField(_("paid at"), auto_now_add=True)

    class Meta:
        ordering = ["pk"]
        constraints = [models.CheckConstraint(condition=models.Q(amount__gt=0), name="shop_refund_is_positive")]

    def __str__(self) -> str:
        return _("$%(amount)s of order %(number)s") % {"amount": self.amount, "number": self.order_id}


class Question(models.Model):
    """What the technical agent has asked the developers."""

    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    text = models.TextField(_("question"))
    reply = models.TextField(_("reply"), blank=True)
    # The id of the tool call that waits for the reply.
    call = models.UUIDField(null=True, editable=False)
    asked_at = models.DateTimeField(_("asked at"), auto_now_add=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return _("Question %(number)s") % {"number": self.pk}


class Article(models.Model):
    slug = models.SlugField(_("slug"), unique=True)
    title = models.CharField(_("title"), max_length=200)
    text = models.TextField(_("text"), help_text=_("In Markdown."))
    staff_only = models.BooleanField(_("staff only"), default=False)

    class Meta:
        ordering = ["title"]

    def __str__(self) -> str:
        return self.title

    def get_absolute_url(self) -> str:
        return reverse("article", args=[self.slug])

    @classmethod
    def visible_to(cls, user: Any) -> "models.QuerySet[Article]":
        return cls.objects.all() if user and user.is_staff else cls.objects.filter(staff_only=False)
