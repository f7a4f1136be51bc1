from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler

from agentenkit import asgi

application = ASGIStaticFilesHandler(asgi.application)
