"""A batch goes through two workers, across a killed worker and an outage of the model. Each result is saved once."""

import json
import time
from collections import Counter

from django.db import transaction
from django.db.models import Count, F

from agentenkit.conf import config
from agentenkit.models import Run, Step
from agentenkit.models.run import ACTIVE
from tests.benchmarks import servers
from tests.benchmarks.driving import prompt, scaled
from tests.benchmarks.host.agents import Classifier
from tests.benchmarks.host.models import Record
from tests.benchmarks.tables import Row
from tests.support.waiting import eventually

RECORDS, OUTAGE_SECONDS = 10_000, 60
# It fails if no run ends for this long.
STALL_SECONDS = 180


def enqueue(records, **step):
    for at in range(0, len(records), 100):
        with transaction.atomic():
            for record in records[at : at + 100]:
                answer = json.dumps({"record": record.pk})
                Classifier.enqueue(prompt([{"text": answer, **step}]), subject=record, batch="benchmark")


def kill_while_busy(worker):
    """Returns how many runs it had."""
    worker.freeze()
    if held := Run.objects.filter(worker__contains=f":{worker.pid}:").count():
        worker.kill()
    else:
        worker.thaw()
    return held


def wait_for_all():
    changed, before = time.monotonic(), None
    while left := Run.objects.filter(status__in=ACTIVE).count():
        if left != before:
            changed, before = time.monotonic(), left
        assert time.monotonic() - changed < STALL_SECONDS, f"{left} runs do not end"
        time.sleep(0.5)


def batch(model_url, options):
    count, outage = scaled(RECORDS, options, least=40), scaled(OUTAGE_SECONDS, options, least=3)
    # Only a small trial has a shorter lease, so that it does not wait for the killed worker's runs.
    site_options = {"workers": 2, "agentenkit": {"LEASE_SECONDS": min(config().lease_seconds, outage)}}
    with (
        servers.model_server() as model,
        servers.ours(servers.url_of(model), users=0, cores=servers.CORES, **site_options) as site,
    ):
        site.manage("migrate", "--run-syncdb", "--skip-checks")
        records = Record.objects.bulk_create(Record() for _ in range(count))
        began, early = time.monotonic(), min(count // 2, 300)
        # Slow answers, so that the faults hit runs that are under way.
        enqueue(records[: early // 2])
        enqueue(records[early // 2 : early], delay=1)
        eventually(Record.objects.filter(saves__gt=0).exists)
        killed, held = eventually(lambda: next(((w, n) for w in site.workers if (n := kill_while_busy(w))), None))
        model.kill()
        down = time.monotonic()
        with servers.on_core(*servers.CORES):
            killed.start(wait=False)
        # The outage leaves the cores free, so most records are enqueued during it.
        enqueue(records[early:])
        time.sleep(max(down + outage - time.monotonic(), 0))
        model.start()
        up, left = time.monotonic(), Record.objects.filter(saves=0).count()
        wait_for_all()
        ended = time.monotonic()

        saves = Counter(dict(Record.objects.values_list("saves").annotate(Count("pk"))))
        endings = list(Run.objects.values_list("status", "error_code").annotate(Count("pk")))
        assert saves == {1: count}, f"records by how often they were saved: {dict(saves)}. Runs: {endings}"
        assert endings == [(Run.Status.COMPLETED, "", count)], endings
        assert not Record.objects.exclude(result=F("pk")).exists(), "a record has another's result"
        refused = Step.objects.filter(status=Step.Status.FAILED).count()
        assert refused, "no call met the outage"
    yield Row(f"{count:,} records saved once", f"{ended - began:.0f} s", "none lost or doubled", True)
    yield Row(
        "their faults", f"a worker killed with {held} runs; {refused} failed calls in {up - down:.0f} s of outage"
    )
    yield Row("after the outage", f"{left:,} records in {ended - up:.0f} s: {left / (ended - up):.0f} a second")
