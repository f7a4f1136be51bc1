"""The demo site: a small shop with a support desk. docs/demo.md lists the environment variables."""

import os
import sys

import django
from django.core.management.utils import get_random_secret_key

from project import celery  # noqa: F401  # A host usually imports its Celery app in __init__.py.
from project.environment import BASE_DIR, DATA_DIR, REDIS_URL, database, has_sample_logins, models

# A throwaway key lets management commands run. asgi.py refuses to serve with one.
SECRET_KEY = os.environ.get("SECRET_KEY") or get_random_secret_key()
ALLOWED_HOSTS = os.environ.get("ALLOWED_HOSTS", "127.0.0.1,localhost").split(",")

if has_sample_logins():
    AUTHENTICATION_BACKENDS = ["project.shop.logins.SampleLogins"]

INSTALLED_APPS = [
    # It only gives `runserver` WebSockets, and would cost each worker 26 MB.
    *(["daphne"] if "runserver" in sys.argv else []),
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_htmx",
    "agentenkit",
    "agentenkit.contrib.evals",
    "agentenkit.contrib.knowledge",
    "agentenkit.contrib.records",
    "project.shop",
]
ASGI_APPLICATION = "project.asgi.application"
AGENTENKIT = {
    "MODELS": models(),
    "SITE_URL": os.environ.get("SITE_URL", ""),
}
DATABASES = {"default": database()}

# Without Redis, the web process runs the worker.
if REDIS_URL:
    CELERY_BROKER_URL = REDIS_URL
    CHANNEL_LAYERS = {
        "default": {"BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer", "CONFIG": {"hosts": [REDIS_URL]}}
    }

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "project.middleware.ContentSecurityPolicy",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [BASE_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "project.shop.views.demo_notices",
            ]
        },
    }
]
ROOT_URLCONF = "project.urls"
LOGIN_REDIRECT_URL = "orders"
LOGOUT_REDIRECT_URL = "login"
STATIC_URL = "/static/"
STATICFILES_DIRS = [BASE_DIR / "static"]
STATIC_ROOT = DATA_DIR / "static"
MEDIA_ROOT = DATA_DIR / "media"
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
if django.VERSION >= (6, 1):
    MAILERS = {"default": {"BACKEND": "django.core.mail.backends.console.EmailBackend"}}
else:
    EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
}
