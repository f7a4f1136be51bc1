from django.contrib import admin
from django.urls import include, path

from tests.support.discovery import import_all

urlpatterns = [
    path("admin/", admin.site.urls),
    path("accounts/", include("django.contrib.auth.urls")),
    path("chat/", include("agentenkit.urls")),
    path("api/", include("agentenkit.api.urls")),
    path("agui/", include("agentenkit.agui.urls")),
    *(pattern for module in import_all("tests.pages") for pattern in module.urlpatterns),
]
