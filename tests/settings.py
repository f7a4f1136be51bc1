"""A host site for the tests. The pytest process and the processes of a `Site` both use it."""

import os

from tests.support.databases import TEST_DB, database_settings, placeholder_url
from tests.support.models import mock_settings

SECRET_KEY = "only-for-tests"
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "testserver"]
ROOT_URLCONF = "tests.urls"
ASGI_APPLICATION = "tests.asgi.application"
STATIC_URL = "/static/"
MEDIA_ROOT = os.environ.get("TEST_MEDIA_ROOT", "")
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

INSTALLED_APPS = [
    "daphne",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_htmx",
    "agentenkit",
    "agentenkit.contrib.knowledge",
    "agentenkit.contrib.records",
    "agentenkit.contrib.evals",
    "project.shop",
    "tests.contrib.library",
    "tests.contrib.workshop",
    "tests.testapp",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# The variables are named TEST_… so that a developer's own DATABASE_URL is never touched.
DATABASES = {"default": database_settings(os.environ.get("TEST_DATABASE_URL") or placeholder_url())}
# So the suite runs once with a replica that must not be read, and once with no router.
DATABASE_ROUTERS = ["tests.support.replica.DeadReplica"] if TEST_DB == "sqlite" else []
AGENTENKIT = mock_settings(os.environ.get("TEST_MODEL_URL", "http://127.0.0.1:9/v1"))

if redis_url := os.environ.get("TEST_REDIS_URL"):
    CELERY_BROKER_URL = redis_url
    CHANNEL_LAYERS = {
        "default": {"BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer", "CONFIG": {"hosts": [redis_url]}}
    }
