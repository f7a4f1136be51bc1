from django.contrib import admin
from django.urls import path

from agentenkit.admin import register
from tests.admin.host.models import Member

site = admin.AdminSite(name="office")
site.register(Member)
register(site)

urlpatterns = [path("office/", site.urls), path("admin/", admin.site.urls)]
