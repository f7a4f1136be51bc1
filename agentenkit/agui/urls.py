from django.urls import path

from agentenkit.agui.server import views

app_name = "agentenkit_agui"

urlpatterns = [path("<agent>/", views.run, name="run")]
