from django.conf import settings
from django.contrib import admin
from django.contrib.auth.decorators import login_not_required
from django.urls import include, path
from django.views.static import serve
from people import views

from agentenkit.admin import register

office = admin.AdminSite(name="office")
register(office)

urlpatterns = [
    path("", views.home),
    path("office/", office.urls),
    path("help/chat/", include("agentenkit.urls")),
    path("help/api/", include("agentenkit.api.urls")),
    path("health/", include("agentenkit.health.urls")),
    path("static/<path:path>", login_not_required(serve), {"document_root": settings.STATIC_ROOT}),
]
