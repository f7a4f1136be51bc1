"""Every oddity at once. The rest is as `startproject` left it."""

import os

import dj_database_url

from mysite.generated import *  # noqa: F403
from mysite.generated import BASE_DIR, INSTALLED_APPS, MIDDLEWARE

DEBUG = False
ALLOWED_HOSTS = ["127.0.0.1"]
INSTALLED_APPS = ["daphne", *INSTALLED_APPS, "django_htmx", "agentenkit", "people"]
MIDDLEWARE = [*MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware", "people.views.strict_csp"]
AUTH_USER_MODEL = "people.Person"
LOGIN_URL = "office:login"
FORCE_SCRIPT_NAME = "/shop"
USE_TZ = False
TIME_ZONE = "Pacific/Auckland"
STATIC_URL = "/shop/static/"
STATIC_ROOT = BASE_DIR / "collected"
STORAGES = {
    "default": {"BACKEND": "django.core.files.storage.FileSystemStorage"},
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.ManifestStaticFilesStorage"},
}
DATABASES = {"default": dj_database_url.config() | {"ATOMIC_REQUESTS": True}}
CELERY_BROKER_URL = os.environ["REDIS_URL"]
# redis-py's default timeout is no longer than this layer's blocking read.
LAYER_HOST = {"address": CELERY_BROKER_URL, "socket_timeout": 30}
CHANNEL_LAYERS = {"default": {"BACKEND": "channels_redis.core.RedisChannelLayer", "CONFIG": {"hosts": [LAYER_HOST]}}}
AGENTENKIT = {"MODELS": {"default": "openai-chat:mock"}}
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"log": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["log"]},
}
