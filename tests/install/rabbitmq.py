"""`make rabbitmq`: runs outlast a real RabbitMQ's acknowledgement timeout. `make test` does not collect this file."""

import os
import signal
from contextlib import closing

import pytest

from tests.install.hosts import Host
from tests.support.models import call, script
from tests.support.processes import Server, free_port, program
from tests.support.waiting import eventually

TIMEOUT_SECONDS = 6
CONFIG = """[
  {{kernel, [{{inet_dist_use_interface, {{127,0,0,1}}}}]}},
  {{rabbit, [
    {{tcp_listeners, [{{"127.0.0.1", {port}}}]}}, {{consumer_timeout, {timeout}}}, {{channel_tick_interval, 500}}
  ]}}
]."""


class RabbitMQ(Server):
    stop_signal = signal.SIGTERM

    def __init__(self, directory, epmd_port):
        binary = program("rabbitmq-server", package="rabbitmq-server", path="/usr/lib/rabbitmq/bin")
        port = free_port()
        (directory / "advanced.config").write_text(CONFIG.format(port=port, timeout=TIMEOUT_SECONDS * 1000))
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(directory),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(epmd_port),
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(directory / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(directory / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(directory / "data"),
            "RABBITMQ_LOG_BASE": str(directory),
            "RABBITMQ_LOGS": "-",
        }
        super().__init__([binary], directory / "rabbitmq.log", port, env=env, cwd=directory)
        self.url = f"amqp://guest:guest@127.0.0.1:{port}//"


@pytest.fixture
def rabbitmq(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("rabbitmq"), free_port()
    # Otherwise Erlang starts a port mapper that outlives the test.
    epmd = [program("epmd", package="rabbitmq-server"), "-address", "127.0.0.1", "-port", port]
    with Server(epmd, directory / "epmd.log", port), RabbitMQ(directory, port) as server:
        yield server


def test_runs_outlast_the_acknowledgement_timeout(tmp_path, from_wheel, mock_model, rabbitmq, redis):
    with Host(tmp_path, packages=from_wheel, model_url=mock_model.url) as host:
        host.start(broker=rabbitmq.url, redis=redis.url)
        host.get("/task/")
        for start in (lambda: host.agentenkit_worker("--threads=1"), lambda: host.celery_worker("prefork")):
            # The second waits in the worker for as long as the first runs.
            runs = [
                host.enqueue(script(call("pause", seconds=seconds), "Done")) for seconds in (TIMEOUT_SECONDS * 2, 0)
            ]
            with closing(start()) as worker:
                for run in runs:
                    host.check_completes(run)
                assert worker.alive
                assert "PRECONDITION_FAILED" not in worker.log
        eventually(lambda: "The host's task met its limit." in worker.log)
        assert host.logs().count("The host's task began.") == 1
