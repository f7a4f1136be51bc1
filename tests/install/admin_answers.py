"""Runs in a project with django-helpdesk. Asks the admin's pages and the agent the same, for each role."""

import json
import logging
import sqlite3
from contextlib import closing
from itertools import product

from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group, Permission, User
from django.core.management import call_command
from django.db import connection
from django.forms import MultiWidget
from django.test import Client
from django.test.utils import setup_test_environment
from helpdesk.models import Checklist, FollowUp, KBCategory, KBItem, PreSetReply, Queue, Ticket
from mysite.agents import Office

from agentenkit import Refused, RunFailed
from agentenkit.testing import FunctionModel, approve, call

ROLES = {
    "superuser": ({"is_superuser": True}, ""),
    "reader": ({}, "view_ticket view_queue view_user view_kbitem"),
    "editor": ({}, "change_ticket add_ticket change_followup view_ticketchange change_checklist change_user"),
    "remover": ({}, "view_ticket delete_ticket view_presetreply delete_presetreply view_queue delete_queue"),
    "newcomer": ({}, ""),
    "former staff": ({"is_superuser": True, "is_staff": False}, ""),
    "inactive": ({"is_superuser": True, "is_active": False}, ""),
}
SECRETS = ["mailbox-password", "ticket-secret", "md5$"]
# The admin's query string, and the agent's arguments.
LISTS = [
    *((model, "", {}) for model in (Ticket, Queue, FollowUp, KBItem, Checklist, PreSetReply, User, Group)),
    (Ticket, "q=printer", {"search": "printer"}),
    (Ticket, 'q="on fire"', {"search": '"on fire"'}),
    (Ticket, "status__exact=3", {"filters": [{"field": "status", "value": "Resolved"}]}),
    (Ticket, "queue__id__exact=2", {"filters": [{"field": "queue", "value": 2}]}),
    (Ticket, "queue__email_box_pass__startswith=m", {"filters": [{"field": "queue__email_box_pass", "value": "m"}]}),
    (Checklist, "q=printer", {"search": "printer"}),
    (User, "q=example.com", {"search": "example.com"}),
    (User, "groups__id__exact=1", {"filters": [{"field": "groups", "value": 1}]}),
    (User, "password__startswith=m", {"filters": [{"field": "password", "op": "startswith", "value": "m"}]}),
]
# A model, a key (None to add), and values (None to delete).
WRITES = [
    (Ticket, 1, {"status": 3, "assigned_to": 1}),
    (Ticket, 1, {"title": ""}),
    (Ticket, 1, {"queue": 99}),
    (Ticket, None, {"title": "New", "queue": 2}),
    (Queue, 1, {"title": "Renamed"}),
    (Queue, 1, {"slug": "billing"}),
    (FollowUp, 1, {"comment": "Fixed"}),
    (Checklist, 1, {"name": "Steps"}),
    (KBItem, 1, {"voted_by": [1]}),
    (User, 1, {"first_name": "Sam"}),
    (Ticket, 1, None),
    (Ticket, 3, None),
    (Queue, 2, None),
    (PreSetReply, 1, None),
]
# What differs from one save to the next.
VOLATILE = {"created", "modified", "secret_key", "date", "date_joined", "last_login", "last_updated"}


def fill():
    customer = User.objects.create_user("customer", "customer@example.com", "password")
    customer.groups.add(Group.objects.create(name="Customers"))
    queues = [Queue.objects.create(title=name, slug=name) for name in ("support", "billing")]
    Queue.objects.filter(pk=1).update(email_box_pass=SECRETS[0])
    for title, queue, status in [("Printer on fire", 0, 1), ("Fire the printer", 0, 3), ("Invoice", 1, 1)]:
        Ticket.objects.create(title=title, queue=queues[queue], status=status, secret_key=SECRETS[1])
    FollowUp.objects.create(ticket_id=1, title="Looked").ticketchange_set.create(field="Status", new_value="Open")
    Checklist.objects.create(ticket_id=1, name="To do").tasks.create(description="Unplug it", position=1)
    category = KBCategory.objects.create(name="Help", title="Help", slug="help", description="Help")
    KBItem.objects.create(category=category, title="Fire", question="Why?", answer="Paper")
    PreSetReply.objects.create(name="Thanks", body="Thank you")


def ask_agent(user, tool, model, **arguments):
    """The call's result after any approval, or None if it was refused."""
    steps, sent = iter([call(tool, model=model._meta.label_lower, **arguments)]), []
    with FunctionModel(lambda request: sent.append(request) or next(steps, "OK")):
        try:
            run = Office.run("Go", user=user)
        except (Refused, RunFailed):
            return None
        if run.calls.get().status == "waiting":
            approve(run, user)
    made = run.calls.get()
    assert not [secret for secret in SECRETS if secret in f"{sent} {vars(made)}"]
    return json.loads(sent[-1].turns[-1].parts[0].text) if made.status == "done" else None


def url(model):
    return f"/admin/{model._meta.app_label}/{model._meta.model_name}/"


def as_shown(page):
    """What a browser would post from an untouched page."""
    forms = [page.context["adminform"].form]
    for inline in page.context["inline_admin_formsets"]:
        forms += [inline.formset.management_form, *inline.formset.forms]
    data = {}
    for field in (field for form in forms for field in form):
        if isinstance(widget := field.field.widget, MultiWidget):
            data |= {f"{field.html_name}_{index}": part for index, part in enumerate(widget.decompress(field.value()))}
        else:
            data[field.html_name] = field.value()
    return {name: value for name, value in data.items() if value or (value == 0 and value is not False)}


def write_in_admin(client, model, key, values):
    if values is None:
        return client.post(f"{url(model)}{key}/delete/", {"post": "yes"})
    address = f"{url(model)}{key}/change/" if key else f"{url(model)}add/"
    page = client.get(address)
    # A field that the page does not have cannot be filled in.
    if page.status_code == 200 and {*values} <= {*page.context["adminform"].form.fields}:
        return client.post(address, as_shown(page) | values)
    return None


def write_by_agent(user, model, key, values):
    if values is None:
        return ask_agent(user, "delete_records", model, ids=[key])
    if key is None:
        return ask_agent(user, "add_record", model, values=values)
    return ask_agent(user, "change_records", model, ids=[key], values=values)


def outcome(write, who, model, *arguments):
    """The model's rows and the log after a write, which is then undone."""
    with closing(sqlite3.connect(":memory:")) as before:
        connection.connection.backup(before)
        write(who, model, *arguments)
        names = [field.name for field in model._meta.fields if field.name not in VOLATILE]
        rows = [[value or None for value in row] for row in model.objects.order_by("pk").values_list(*names)]
        log = list(LogEntry.objects.values_list("user", "content_type", "object_id", "object_repr", "action_flag"))
        before.backup(connection.connection)
    return {"rows": rows, "log": log}


def compare(role, user):
    client = Client(raise_request_exception=False)
    client.force_login(user)
    for model, query, arguments in LISTS:
        page, found = client.get(f"{url(model)}?{query}"), ask_agent(user, "find_records", model, **arguments)
        shown = sorted(row.pk for row in page.context["cl"].result_list) if page.status_code == 200 else None
        yield f"{role}: {url(model)}?{query}", shown, found and [row["id"] for row in found["rows"]]
        if shown and found and not query:
            form = client.get(f"{url(model)}{shown[0]}/change/").context["adminform"]
            names = {name for fieldset in form for line in fieldset for name in line.fields}
            names |= {*admin.site.get_model_admin(model).list_display} & {each.name for each in model._meta.fields}
            offered = {name for name in found["rows"][0] if "__" not in name} - {"id"}
            yield (
                f"{role}: fields of {url(model)}",
                sorted(names - {"password", "secret_key", "email_box_pass"}),
                sorted(offered),
            )
    for write in WRITES:
        yield f"{role}: {write}", outcome(write_in_admin, client, *write), outcome(write_by_agent, user, *write)


def main():
    setup_test_environment()
    logging.getLogger("django").setLevel(logging.CRITICAL)
    call_command("migrate", verbosity=0)
    fill()
    answers = []
    for role, (flags, codenames) in ROLES.items():
        user = User.objects.create_user(role, **{"is_staff": True} | flags)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames.split()))
        answers += compare(role, user)
    client = Client()
    client.force_login(User.objects.get(username="reader"))
    chats = [
        b"<agent-chat" in each.get(path, follow=True).content
        for each, path in product([client, Client()], ["/admin/", url(Ticket)])
    ]
    print(json.dumps({"answers": answers, "chats": chats}, default=str))
