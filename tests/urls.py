from importlib.util import find_spec

from django.contrib import admin
from django.urls import include, path

from tests.support.discovery import import_all


def exists(module):
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


INTERFACES = {"chat/": "agentenkit.urls", "api/": "agentenkit.api.urls", "agui/": "agentenkit.agui.urls"}

urlpatterns = [
    path("admin/", admin.site.urls),
    path("accounts/", include("django.contrib.auth.urls")),
    *(path(prefix, include(module)) for prefix, module in INTERFACES.items() if exists(module)),
    *(pattern for module in import_all("tests.pages") for pattern in module.urlpatterns),
]
