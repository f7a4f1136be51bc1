"""A host site as it would run in production: `startproject`'s apps and middleware, and our default limits."""

import os

from tests.support.databases import database_settings

SECRET_KEY = "only-for-benchmarks"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "tests.benchmarks.host.urls"
STATIC_URL = "/static/"
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_htmx",
    "agentenkit",
    "tests.benchmarks.host",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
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

DATABASES = {"default": database_settings(os.environ.get("TEST_DATABASE_URL", "sqlite://:memory:"))}
if redis_url := os.environ.get("TEST_REDIS_URL"):
    DATABASES["default"]["OPTIONS"]["pool"] = {"min_size": 2, "max_size": 8}
    CELERY_BROKER_URL = redis_url
    CHANNEL_LAYERS = {
        "default": {"BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer", "CONFIG": {"hosts": [redis_url]}}
    }
else:
    # The tests turn syncing off.
    DATABASES["default"]["OPTIONS"]["init_command"] = "PRAGMA journal_mode=WAL"

MOCK = {
    "BASE_URL": os.environ.get("TEST_MODEL_URL", "http://127.0.0.1:9/v1"),
    "API_KEY": "mock-key",
    "PRICES": {"INPUT": "2.5", "OUTPUT": "10"},
    "CONTEXT_TOKENS": 128_000,
}
AGENTENKIT = {
    "MODELS": {"default": {"MODEL": "openai-chat:mock", **MOCK}, "responses": {"MODEL": "openai:mock", **MOCK}},
    "BUDGETS": [{"PER": "site", "COST": 100_000}, {"PER": "user", "COST": 1000}],
}
