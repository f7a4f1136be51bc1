import pytest
from celery import Celery

from agentenkit.worker import app


@pytest.mark.parametrize(
    ("url", "options"), [("redis://127.0.0.1:9", {"ack_emulation": False}), ("sqla+sqlite:///broker.sqlite3", {})]
)
def test_only_redis_is_given_its_own_options(monkeypatch, settings, url, options):
    # kombu hands those of a database broker to SQLAlchemy, which refuses any that it does not know.
    monkeypatch.setattr(app, "app_or_default", lambda: Celery("default", set_as_current=False, fixups=[]))
    settings.CELERY_BROKER_URL = url
    assert app.celery_app.__wrapped__().conf.broker_transport_options == options
