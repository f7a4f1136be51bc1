"""The app as a guest of a project that has its own Celery app and time limits, and gevent in its web server."""

from contextlib import closing

import pytest

from tests.install.hosts import Host
from tests.install.projects import require
from tests.support.models import call, script
from tests.support.services import Redis
from tests.support.waiting import eventually

pytestmark = pytest.mark.once


@pytest.fixture(scope="module")
def host(tmp_path_factory, from_wheel, mock_model):
    require("gunicorn", "gevent")
    directory = tmp_path_factory.mktemp("host")
    with Host(directory, packages=from_wheel, model_url=mock_model.url) as host:
        host.redis = host.enter_context(Redis(directory))
        host.start(broker=host.redis.url, redis=host.redis.url)
        yield host


def test_our_worker_leaves_the_hosts_task_and_the_hosts_worker_limits_only_that(host):
    host.get("/task/")
    with closing(host.agentenkit_worker()) as ours:
        host.check_completes(host.enqueue(script("Done")))
    assert "The host's task" not in ours.log

    with closing(host.celery_worker("prefork")) as theirs:
        host.check_completes(host.enqueue(script(call("pause", seconds=3), "Done")))
        eventually(lambda: "The host's task met its limit." in theirs.log)
    assert theirs.log.count("The tool began.") == 1
    assert "Traceback" not in host.logs()


def test_under_gevent_pages_work_after_an_enqueue_and_followers_hear_of_it(host):
    with host.redis.client() as redis, redis.pubsub(ignore_subscribe_messages=True) as heard:
        heard.psubscribe("*agentenkit*")
        run = host.enqueue(script("Done"))
        eventually(heard.get_message)
    assert host.get(f"/runs/{run}/")["status"] == "QUEUED"


def test_a_gevent_worker_says_that_it_runs_no_agents_and_runs_the_hosts_tasks(host):
    run = host.enqueue(script("Done"))
    host.get("/task/")
    worker = host.celery_worker("gevent")
    eventually(lambda: "The host's task began." in worker.log)
    worker.kill()
    assert "runs no agents: gevent" in worker.log
    assert host.get(f"/runs/{run}/")["status"] == "QUEUED"
