from django.urls import path

from agentenkit.contrib.records import views

app_name = "agentenkit_records"

urlpatterns = [path("<uuid:call_id>.csv", views.download, name="download")]
