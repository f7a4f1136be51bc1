"""Cancels or retries many runs over several requests. Each page posts the next request, until none is left."""

import uuid
from collections import Counter
from collections.abc import Callable
from datetime import datetime

from django.contrib import messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core import signing
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from agentenkit.actions.batches import Progress
from agentenkit.admin.base import ReadOnlyAdmin

# The fields in which a list posts its action and selection.
SELECTION = ["action", "select_across", ACTION_CHECKBOX_NAME]
SALT = "agentenkit.admin.bulk"


def selection(request: HttpRequest) -> list[tuple[str, str]]:
    return [(name, value) for name in SELECTION for value in request.POST.getlist(name)]


def dump(progress: Progress) -> str:
    after = progress.after and str(progress.after)
    counts = [progress.done, progress.refused, progress.stopping]
    return signing.dumps([progress.until.isoformat(), after, *counts], salt=SALT)


def load(request: HttpRequest) -> Progress:
    if "progress" not in request.POST:
        return Progress(timezone.now())
    try:
        until, after, done, refused, stopping = signing.loads(request.POST["progress"], salt=SALT)
    except signing.BadSignature as error:
        raise BadRequest("The form's progress is not valid.") from error
    return Progress(datetime.fromisoformat(until), after and uuid.UUID(after), done, Counter(refused), stopping)


def work(
    page: ReadOnlyAdmin, request: HttpRequest, operation: str, apply_slice: Callable[[Progress], int], back: str
) -> HttpResponse:
    progress = load(request)
    left = apply_slice(progress)
    if operation == "cancel":
        title = _("Cancelling runs")
        done = ngettext("%s run was cancelled.", "%s runs were cancelled.", progress.done) % progress.done
        if count := progress.stopping:
            stopping = ngettext("%s run was asked to stop.", "%s runs were asked to stop.", count) % count
            done = f"{done} {stopping}" if progress.done else stopping
    else:
        title = _("Retrying runs")
        done = ngettext("%s run is being tried again.", "%s runs are being tried again.", progress.done) % progress.done
    if left:
        fields = [*selection(request), ("progress", dump(progress))]
        tried = progress.done + progress.stopping + progress.refused.total()
        context = {"fields": fields, "done": done, "left": left, "tried": tried, "total": tried + left, "back": back}
        return page.render(request, "bulk", title, **context)
    page.message_user(request, done, messages.SUCCESS if progress.done or progress.stopping else messages.WARNING)
    for reason, count in progress.refused.most_common():
        skipped = ngettext("%(count)s run was skipped: %(reason)s", "%(count)s runs were skipped: %(reason)s", count)
        page.message_user(request, skipped % {"count": count, "reason": reason}, messages.WARNING)
    return HttpResponseRedirect(back)
