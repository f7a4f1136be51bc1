from django.urls import path

from agentenkit.health import views

app_name = "agentenkit_health"

urlpatterns = [
    path("", views.health, name="site"),
    # For a load balancer. With no worker a web process still serves pages and accepts sends, so it should stay in.
    path("web/", views.health, {"needs_workers": False}, name="web"),
]
