from django.urls import include, path

urlpatterns = [path("health/", include("agentenkit.health.urls"))]
