"""Run by test_host.py, in a process with this host's settings."""

import re
from html import unescape

from django.db import connection
from django.db.models.signals import post_save

from agentenkit.models import AuditRecord, Thread
from tests.admin.host.models import Member
from tests.support.console import talk
from tests.support.models import call
from tests.support.users import client_for

ann = Member.objects.create(handle="ann")
office = client_for(Member.objects.create(handle="root", is_staff=True, is_superuser=True))
run = talk(ann, call("look_up", query="rent"), call("pay", note="rent"))
thread = f"/office/agentenkit/thread/{run.thread_id}"

seen, ahead = {}, ["/office/agentenkit/"]
while ahead:
    address = ahead.pop()
    response = seen[address] = office.get(address)
    assert response.status_code == 200 or (response.status_code == 204 and "/live/" in address), address
    assert '"/admin/' not in response.text, address
    links = map(unescape, re.findall(r'(?:href|data-live)="(/office/agentenkit/[^"]*)"', response.text))
    ahead += {link for link in links if link not in seen and link not in ahead and "auditrecord/?" not in link}
assert len(seen) > 20

for query in ["run/?q=ANN", "run/?login=ann", "thread/?q=ann", "auditrecord/?q=ann", "usagereport/?by=user"]:
    assert ">ann<" in office.get(f"/office/agentenkit/{query}").text, query
assert office.get("/office/agentenkit/overview/").context_data["charts"][0].bars[-1].label == "1"

depths = []


def note_depth(**kwargs):
    depths.append(len(connection.atomic_blocks))


post_save.connect(note_depth, AuditRecord)
office.post(f"{thread}/lock/")
office.post("/office/agentenkit/run/", {"action": "cancel_runs", "_selected_action": run.pk})
assert depths == [1, 1, 1], "Each action has a transaction of its own, and the request none."

assert office.post(f"/office/host/member/{ann.pk}/delete/", {"post": "yes"}).status_code == 302
assert not Thread.objects.exists()
