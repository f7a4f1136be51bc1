from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.templatetags.static import static
from django.urls import include, path
from django.views.generic import RedirectView

from project.shop import views

urlpatterns = [
    path("", views.order_list, name="orders"),
    path("orders/<int:number>/", views.order_detail, name="order"),
    path("help/", views.help_desk, name="help"),
    path("help/<slug:slug>/", views.article, name="article"),
    path("questions/", views.question_list, name="questions"),
    path("questions/<int:pk>/reply/", views.reply, name="reply"),
    path("accounts/login/", LoginView.as_view(), name="login"),
    path("accounts/logout/", LogoutView.as_view(), name="logout"),
    path("favicon.ico", RedirectView.as_view(url=static("shop/icon.svg"))),
    path("admin/", admin.site.urls),
    path("chat/", include("agentenkit.urls")),
    path("records/", include("agentenkit.contrib.records.urls")),
    path("api/", include("agentenkit.api.urls")),
    path("agui/", include("agentenkit.agui.urls")),
]
