from django.contrib import admin
from django.urls import include, path

urlpatterns = [
    path("admin/", admin.site.urls),
    path("chat/", include("agentenkit.urls")),
    path("api/", include("agentenkit.api.urls")),
    path("agui/", include("agentenkit.agui.urls")),
    path("mcp/", include("agentenkit.mcp.urls")),
]
