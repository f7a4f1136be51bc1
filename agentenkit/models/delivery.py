import uuid

from django.db import models


class Delivery(models.Model):
    """An entry that `Agent.deliver` has yet to take. It refers to the content, and is deleted once it is delivered."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    thread = models.ForeignKey("agentenkit.Thread", models.CASCADE, db_index=False, related_name="+")
    seq = models.PositiveBigIntegerField()
    # One of these is set.
    message_id = models.UUIDField(null=True)
    call_id = models.UUIDField(null=True)
    attempts = models.PositiveIntegerField(default=0)
    # When it may next be tried, in database time. During an attempt, this is the end of that attempt's lease.
    due_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["thread", "seq"], name="agentenkit_delivery_order")]

    def __str__(self) -> str:
        return str(self.id)
