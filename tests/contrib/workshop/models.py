"""Models for the tests of Records. An owner is a user's name, so that deleting a user does not touch these tables."""

import uuid

from django.core.exceptions import ValidationError
from django.db import models


class Owned(models.Model):
    owner = models.CharField(max_length=150, default="")
    secret = models.CharField(max_length=50, default="", blank=True)

    class Meta:
        abstract = True

    def __str__(self):
        return self.secret


class Bench(Owned):
    name = models.CharField(max_length=50)
    budget = models.IntegerField(default=0)


class Tag(Owned):
    name = models.CharField(max_length=50)


class Job(Owned):
    title = models.CharField(max_length=200, help_text="What the customer asked for.")
    code = models.CharField(max_length=10, unique=True, null=True, blank=True)
    status = models.CharField(max_length=1, choices=[("o", "Open"), ("d", "Done")], default="o")
    price = models.DecimalField(max_digits=12, decimal_places=2, null=True, blank=True)
    urgent = models.BooleanField(default=False)
    due = models.DateField(null=True, blank=True)
    started = models.DateTimeField(null=True, blank=True)
    effort = models.DurationField(null=True, blank=True)
    details = models.JSONField(null=True, blank=True)
    bench = models.ForeignKey(Bench, models.SET_NULL, null=True, blank=True)
    tags = models.ManyToManyField(Tag, blank=True)

    class Meta:
        ordering = ["secret"]
        constraints = [
            models.UniqueConstraint(
                fields=["title", "secret"], condition=models.Q(secret="sole"), name="workshop_sole_secret"
            )
        ]

    def save(self, **kwargs):
        if self.title == "explodes":
            raise RuntimeError("The model's own save failed.")
        super().save(**kwargs)

    def get_absolute_url(self):
        return f"/jobs/{self.pk}/"

    def clean(self):
        if self.secret == "frozen":
            raise ValidationError({"secret": "The secret is frozen."})


class Note(Owned):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    job = models.ForeignKey(Job, models.CASCADE, related_name="notes")
    text = models.TextField()


class Invoice(Owned):
    job = models.ForeignKey(Job, models.PROTECT)


class Slot(Owned):
    pk = models.CompositePrimaryKey("day", "number")
    day = models.DateField()
    number = models.IntegerField()
    hours = models.IntegerField(default=0)
    bench = models.ForeignKey(Bench, models.CASCADE, null=True, blank=True)
