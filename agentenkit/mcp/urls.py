from django.urls import path

from agentenkit.mcp_server import views

app_name = "agentenkit_mcp"

urlpatterns = [
    path("<agent>/", views.serve, name="server"),
    # Some clients drop the slash, and do not follow a redirect with a POST.
    path("<agent>", views.serve, name="server_without_slash"),
    path("<agent>/resource-metadata", views.resource_metadata, name="resource_metadata"),
]
