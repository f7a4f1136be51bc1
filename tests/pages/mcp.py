from django.urls import include, path

urlpatterns = [path("mcp/", include("agentenkit.mcp.urls"))]
