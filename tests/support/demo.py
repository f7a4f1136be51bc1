from contextlib import contextmanager

from django.conf import settings
from django.contrib.auth import get_user_model
from django.test import override_settings

from tests.support.sites import ForkingSite


class DemoSite(ForkingSite):
    """The demo site with the environment that `make demo` gives it. With `mock`, its model is the mock."""

    settings_module = "project.settings"
    asgi = "project.asgi:application"

    def __init__(self, directory, *, mock=False, **options):
        super().__init__(directory, **options)
        self.mock = mock

    def prepare_database(self):
        super().prepare_database()
        self.manage("seed", "--skip-checks")

    def service_env(self):
        env = {"DEMO_DIR": str(self.directory), "DEMO_LOGINS": "1", "SECRET_KEY": settings.SECRET_KEY}
        if self.mode == "production":
            env |= {"DATABASE_URL": self.postgres.url, "REDIS_URL": self.redis.url}
        if self.mock:
            env |= {"OPENAI_BASE_URL": self.model_url, "OPENAI_API_KEY": "mock-key"}
        return env

    @contextmanager
    def attached(self):
        # A session names its backend, so one that a test makes must name the site's.
        with super().attached(), override_settings(AUTHENTICATION_BACKENDS=["project.shop.logins.SampleLogins"]):
            yield self

    def user(self, username):
        return get_user_model().objects.get(username=username)
