"""An awkward host: users with a UUID key and no user name, its own admin site, ATOMIC_REQUESTS, and no time zones."""

from tests.settings import *  # noqa: F403
from tests.settings import DATABASES, INSTALLED_APPS, MIDDLEWARE

INSTALLED_APPS = [*INSTALLED_APPS, "tests.admin.host"]
MIDDLEWARE = [*MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
DATABASES["default"]["ATOMIC_REQUESTS"] = True
AUTH_USER_MODEL = "host.Member"
ROOT_URLCONF = "tests.admin.host.urls"
USE_TZ = False
USE_THOUSAND_SEPARATOR = True
