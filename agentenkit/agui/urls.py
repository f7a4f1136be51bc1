from django.urls import path

from agentenkit.agui.server import views
from agentenkit.api.views import attachment

app_name = "agentenkit_agui"

urlpatterns = [
    path("<agent>/", views.run, name="run"),
    path("attachments/<attachment_id>", attachment, name="attachment"),
]
