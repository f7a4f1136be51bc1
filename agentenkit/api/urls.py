from django.urls import path

from agentenkit.api import views

app_name = "agentenkit_api"

urlpatterns = [
    path("agent/run", views.run, name="run"),
    path("agent/control", views.control, name="control"),
    path("agent/respond", views.respond, name="respond"),
    path("agent/state", views.state, name="state"),
    path("agent/feedback", views.feedback, name="feedback"),
    path("agent/history", views.history, name="history"),
    path("agent/stream", views.stream, name="stream"),
    path("agent/usage", views.usage, name="usage"),
    path("threads", views.threads, name="threads"),
    path("attachments/<attachment_id>", views.attachment, name="attachment"),
    path("openapi.json", views.openapi, name="openapi"),
]
