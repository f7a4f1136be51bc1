import logging
import threading
from concurrent.futures import Future

from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from agentenkit.health import probes
from agentenkit.utils.background import per_process

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 3


class HealthMonitor:
    """Requests that overlap share one probe, so a flood of them, or a database that hangs, costs one connection."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.latest: Future[set[str]] | None = None

    def unserved_queues(self) -> set[str]:
        with self.lock:
            if self.latest is None or self.latest.done():
                self.latest = probes.start(probes.unserved_queues)
            probe = self.latest
        return probe.result(TIMEOUT_SECONDS)


monitor = per_process(HealthMonitor)


@transaction.non_atomic_requests
@login_not_required
@never_cache
@require_safe
def health(request: HttpRequest, needs_workers: bool = True) -> JsonResponse:
    """Anyone may ask, so the cause is one word. The log has the rest."""
    try:
        cause = "worker" if monitor().unserved_queues() and needs_workers else ""
    except Exception as error:
        logger.warning("The health check cannot read the database: %r", error)
        cause = "database"
    return JsonResponse({"ok": False, "cause": cause}, status=503) if cause else JsonResponse({"ok": True})
