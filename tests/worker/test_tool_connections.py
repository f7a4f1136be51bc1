"""What the connections of hung tools leave behind in the host's pool."""

import threading

import pytest
from django.db import OperationalError, connection

from agentenkit.db.limits import Borrower, ToolConnections, default_pool
from agentenkit.utils.background import start_thread
from tests.support.waiting import eventually
from tests.testapp.models import Effect


@pytest.mark.skipif(connection.vendor != "postgresql", reason="Only PostgreSQL has a pool")
@pytest.mark.django_db(transaction=True)
def test_the_pool_does_not_reopen_a_connection_for_each_tool_that_was_disconnected(configure):
    configure(TOOL_CONNECTIONS=1)
    limit, pool, release = ToolConnections(), default_pool(), threading.Event()
    max_size, hanging, failed = pool.max_size, [], []

    def hang():
        with limit.applied(Borrower([], expires=0)):
            hanging.append(Effect.objects.count())
            release.wait(30)
            try:
                Effect.objects.count()
            except OperationalError as error:
                failed.append(error)

    threads = []
    for _ in range(max_size + 5):
        threads.append(start_thread("tool", hang))
        eventually(lambda: len(hanging) == len(threads))
    release.set()
    for thread in threads:
        thread.join()
    assert len(failed) == len(threads) - 1
    assert pool.max_size == max_size
    assert pool.get_stats()["pool_size"] <= max_size + 1
    assert not limit.holders
