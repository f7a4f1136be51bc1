from django.db import models


class Record(models.Model):
    """Its table is made only by the `batch` measure."""

    result = models.IntegerField(null=True)
    saves = models.IntegerField(default=0)

    def __str__(self):
        return f"Record {self.pk}"
