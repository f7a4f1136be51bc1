import os

from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.exceptions import ImproperlyConfigured

if not os.environ.get("SECRET_KEY"):
    raise ImproperlyConfigured("Set SECRET_KEY in the environment, or start the site with `make demo`.")
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "project.settings")

from agentenkit import asgi

# Daphne serves no static files. On a real site, the web server in front of it does.
application = ASGIStaticFilesHandler(asgi.application)
