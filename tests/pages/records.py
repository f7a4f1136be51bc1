from django.urls import include, path

urlpatterns = [path("records/", include("agentenkit.contrib.records.urls"))]
