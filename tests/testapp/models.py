from django.db import models


class Effect(models.Model):
    """A side effect that a tool records, so that a test in any process can count it. Also serves as a subject."""

    name = models.CharField(max_length=200)
    key = models.CharField(max_length=200, blank=True)
    value = models.JSONField(null=True, blank=True)

    class Meta:
        permissions = [("request_refund", "Can request refunds"), ("approve_refund", "Can approve refunds")]

    def __str__(self):
        return f"{self.name} {self.key}".strip()
