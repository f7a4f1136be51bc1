import pytest
from celery import Celery

from agentenkit.compat.celery import routed_queue
from agentenkit.tasks import TASK
from agentenkit.worker import app


@pytest.mark.parametrize(
    ("url", "options"), [("redis://127.0.0.1:9", {"ack_emulation": False}), ("sqla+sqlite:///broker.sqlite3", {})]
)
def test_only_redis_is_given_its_own_options(monkeypatch, settings, url, options):
    # kombu hands those of a database broker to SQLAlchemy, which refuses any that it does not know.
    monkeypatch.setattr(app, "app_or_default", lambda: Celery("default", set_as_current=False, fixups=[]))
    settings.CELERY_BROKER_URL = url
    assert app.celery_app.__wrapped__().conf.broker_transport_options == options


@pytest.mark.parametrize("routes", [None, {"report": {"queue": "slow"}}, [{"report": {"queue": "slow"}}]])
def test_our_own_app_sends_a_hosts_task_to_the_hosts_queue(monkeypatch, settings, routes):
    monkeypatch.setattr(app, "app_or_default", lambda: Celery("default", set_as_current=False, fixups=[]))
    settings.CELERY_BROKER_URL, settings.CELERY_TASK_ROUTES = "redis://127.0.0.1:9", routes
    own = app.celery_app.__wrapped__()
    queues = [routed_queue(own, task) for task in (TASK, "mail", "report")]
    assert queues == ["agentenkit", "celery", "slow" if routes else "celery"]
