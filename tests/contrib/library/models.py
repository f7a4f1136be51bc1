"""Models for the tests of Knowledge. An owner is a user's name, so that deleting a user does not touch these tables."""

import uuid

from django.db import models


class Shelf(models.Model):
    name = models.CharField(max_length=50)

    def __str__(self):
        return self.name


class Article(models.Model):
    title = models.CharField(max_length=500, default="")
    text = models.TextField(default="")
    file = models.FileField(upload_to="library", blank=True)
    language = models.CharField(max_length=10, default="en")
    owner = models.CharField(max_length=150, default="", db_index=True)
    published = models.BooleanField(default=True)
    shelf = models.ForeignKey(Shelf, models.CASCADE, null=True, related_name="articles")

    def __str__(self):
        return self.title

    def get_absolute_url(self):
        return f"/articles/{self.pk}/"


class Memo(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    text = models.TextField()
    owner = models.CharField(max_length=150, default="")

    def __str__(self):
        return "A memo"
