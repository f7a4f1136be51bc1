"""A host that mounts the chat deep down, under a language prefix."""

from django.conf.urls.i18n import i18n_patterns
from django.contrib import admin
from django.urls import include, path

urlpatterns = [path("admin/", admin.site.urls), *i18n_patterns(path("help/desk/", include("agentenkit.urls")))]
