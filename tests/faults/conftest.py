import pytest

from agentenkit.models import Run
from tests.faults.fleets import LEASE, Fleet


class Workers:
    """A site's workers, reused between tests since each takes seconds to start."""

    def __init__(self, site):
        self.site, self.ordinary = site, []

    def __call__(self, count):
        """Return this many workers, and stop all others."""
        self.ordinary = [worker for worker in self.ordinary if worker.alive and "Warm shutdown" not in worker.log][
            :count
        ]
        for worker in self.site.workers:
            if worker in self.ordinary:
                worker.thaw()
            else:
                worker.stop()
        while len(self.ordinary) < count:
            self.ordinary.append(self.site.start_worker(wait=False))
        return [worker.wait_until_ready() for worker in self.ordinary]

    def add(self):
        self.ordinary.append(self.site.start_worker())


@pytest.fixture(scope="module")
def workers(new_site):
    with new_site(mode="production", workers=0, agentenkit={"LEASE_SECONDS": LEASE}) as site:
        yield Workers(site)


@pytest.fixture
def site(workers, attach):
    """The module's site with its services up, and whichever workers the last test left."""
    for service in (workers.site.postgres, workers.site.redis, workers.site.web):
        if not service.alive:
            service.start()
    attach(workers.site)
    # What a failed test left behind would fail the next.
    for run in Run.objects.filter(root=None, ended_at=None):
        run.stop()
    return workers.site


@pytest.fixture(autouse=True)
def _disband_fleets():
    yield
    Fleet.disband_all()
