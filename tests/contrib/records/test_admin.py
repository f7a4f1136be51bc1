"""`Records.from_admin` on admins that use each of Django's hooks. tests/install/ compares it with real ones."""

import json
from contextlib import nullcontext
from types import SimpleNamespace
from weakref import WeakSet

import pytest
from django import forms
from django.contrib import admin, messages
from django.contrib.admin.models import LogEntry
from django.contrib.auth.admin import GroupAdmin, UserAdmin
from django.contrib.auth.models import Group, Permission, User
from django.contrib.sessions.models import Session
from django.core.exceptions import PermissionDenied
from django.db import models
from django.http import HttpResponse
from django.shortcuts import render
from django.test.utils import isolate_apps

from agentenkit import Agent, ToolError
from agentenkit.contrib.records import Records
from agentenkit.contrib.records.admin_site import AdminAccess, sensitive
from agentenkit.contrib.records.admin_site.checks import check_admins
from agentenkit.contrib.records.admin_site.toolset import AdminRecords
from agentenkit.db.routers import on_primary
from agentenkit.models import Thread
from agentenkit.testing import FunctionModel, finish
from tests.contrib.records.support import JOB, run_call, where
from tests.contrib.workshop.models import Bench, Job, Note
from tests.support.users import make_user

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _alone(monkeypatch):
    monkeypatch.setattr(AdminRecords, "instances", WeakSet())
    with on_primary():
        yield


@pytest.fixture
def boss():
    return make_user(is_staff=True, is_superuser=True)


@pytest.fixture
def jobs():
    return [Job.objects.create(title=title, owner=title, price=5, secret="hush-hush") for title in ("mine", "theirs")]


class JobAdmin(admin.ModelAdmin):
    list_display = ["title"]


class Desk:
    """Calls the tools without a run."""

    def __init__(self, user, job_admin=JobAdmin, others=(), **options):
        site = admin.AdminSite()
        self.user, self.records = user, Records.from_admin(site, **options)
        for model, model_admin in [(Job, job_admin), *others]:
            site.register(model, model_admin)

    def __call__(self, name, model=JOB, **arguments):
        ctx = SimpleNamespace(user=User.objects.get(pk=self.user.pk), emit=lambda *args, **kwargs: None)
        tools = {tool.name: tool for tool in self.records.list_tools(ctx)}
        if name not in tools:
            raise ToolError("No such tool.")
        result = tools[name].invoke(ctx, {"model": model, **arguments})
        return getattr(result, "content", result)

    def column(self, name, **arguments):
        return [row[name] for row in self("find_records", **arguments)["rows"]]

    def change(self, obj, **values):
        return self("change_records", obj._meta.label_lower, ids=[obj.pk], values=values)

    def act(self, action, *objects):
        return self("run_admin_action", objects[0]._meta.label_lower, action=action, ids=[obj.pk for obj in objects])


def refused(match=None):
    return pytest.raises(ToolError, match=match)


def warnings():
    return [f"{each.id} {each.msg}" for each in check_admins()]


def test_a_record_that_cannot_be_opened_shows_only_its_columns_of_the_list(boss, jobs):
    class ByRecord(JobAdmin):
        def has_view_permission(self, request, obj=None):
            return obj is None or obj.owner == "mine"

        has_change_permission = has_delete_permission = has_view_permission

    desk = Desk(boss, ByRecord)
    assert desk.column("price") == ["5.00", None]
    assert desk.column("title", filters=where("price", "gt", 1)) == ["mine"]
    assert desk("summarize_records", measures=[{"fn": "sum", "field": "price"}])["rows"][0]["price__sum"] == "5.00"
    with refused("may not"):
        desk.change(jobs[1], title="x")
    with refused("may not"):
        desk("delete_records", ids=[jobs[1].pk])
    few = Desk(boss, ByRecord, access=type("Few", (AdminAccess,), {"max_checked_rows": 1}))
    assert list(few("find_records")["rows"][0]) == ["id", "title"]


def test_fields_and_read_only_fields_may_depend_on_the_record(boss, jobs):
    class Varying(JobAdmin):
        def get_fields(self, request, obj=None):
            return ["title", "urgent", *["price"] * (obj is None or obj.owner == "mine")]

        def get_readonly_fields(self, request, obj=None):
            return ["urgent"] if obj and obj.owner == "theirs" else []

    desk = Desk(boss, Varying)
    assert desk.column("price") == ["5.00", None]
    desk.change(jobs[0], urgent=True, price=6)
    for values in ({"urgent": True}, {"price": 6}, {"owner": "x"}):
        with refused("cannot be written"):
            desk.change(jobs[1], **values)


def test_no_row_is_checked_where_no_rule_reads_it(boss, jobs):
    desk = Desk(
        boss,
        type("Plain", (JobAdmin,), {"fields": ["price"]}),
        access=type("None", (AdminAccess,), {"max_checked_rows": 0}),
    )
    assert desk.column("price") == ["5.00", "5.00"]


def test_search_and_filters_are_the_admins_and_reach_no_secret_or_hidden_row(boss, jobs):
    class Searching(JobAdmin):
        search_fields = ["title", "secret"]

        def get_queryset(self, request):
            return super().get_queryset(request).filter(owner="mine")

        def get_search_results(self, request, queryset, term):
            found, _ = super().get_search_results(request, queryset, term)
            return found | Job.objects.filter(owner=term), False

        def lookup_allowed(self, lookup, value, request):
            return not lookup.startswith("price")

    desk = Desk(boss, Searching)
    assert [desk.column("title", search=term) for term in ("min", "hush", "theirs")] == [["mine"], [], []]
    assert "hush" not in json.dumps(desk("find_records"))
    with refused("price"):
        desk("find_records", filters=where("price", "gt", 1))
    with refused("There is no"):
        desk.change(jobs[1], title="x")


def test_a_change_goes_through_the_admins_form_and_hooks_and_is_logged(boss, jobs):
    benches = [Bench.objects.create(name=name) for name in ("open", "closed")]

    class Saving(JobAdmin):
        fields = ["title", "bench", "started"]

        def formfield_for_foreignkey(self, db_field, request, **kwargs):
            return super().formfield_for_foreignkey(db_field, request, queryset=Bench.objects.filter(name="open"))

        def save_model(self, request, obj, form, change):
            if obj.title == "no":
                raise PermissionDenied
            obj.owner = request.user.username
            super().save_model(request, obj, form, change)
            messages.warning(request, "Check the bench.")

    desk = Desk(boss, Saving)
    with refused("bench"):
        desk.change(jobs[0], bench=benches[1].pk)
    with refused("may not"):
        desk.change(jobs[0], title="no")
    result = desk.change(jobs[0], bench=benches[0].pk, started="2030-01-02T03:04")
    assert result["messages"] == ["warning: Check the bench."]
    assert Job.objects.filter(owner=boss.username, bench=benches[0], started__hour=3).count() == 1
    assert LogEntry.objects.get(user=boss).get_change_message() == "Changed Bench and Started."


def test_an_inlines_rule_holds_and_its_rows_stay(boss, jobs):
    class NeedsNote(forms.BaseInlineFormSet):
        def clean(self):
            if self.instance.urgent and not any(form.cleaned_data.get("text") for form in self.forms):
                raise forms.ValidationError("An urgent job needs a note.")

    inline = type("Notes", (admin.TabularInline,), {"model": Note, "formset": NeedsNote, "fields": ["text"]})
    desk = Desk(boss, type("WithNotes", (JobAdmin,), {"inlines": [inline]}))
    jobs[0].notes.create(text=" why ")
    desk.change(jobs[0], urgent=True)
    assert jobs[0].notes.get().text == " why "
    with refused("needs a note"):
        desk.change(jobs[1], urgent=True)
    with refused("needs a note"):
        desk("add_record", values={"title": "new", "owner": "me", "urgent": True})


def test_a_delete_needs_the_permission_for_its_cascade(jobs):
    jobs[0].notes.create(text="a")
    desk = Desk(
        make_user("workshop.view_job", "workshop.delete_job", is_staff=True),
        others=[(Note, admin.ModelAdmin)],
        models=[Job],
    )
    with refused():
        desk("delete_records", ids=[jobs[0].pk])
    desk("delete_records", ids=[jobs[1].pk])
    assert (Job.objects.get(), LogEntry.objects.get().is_deletion()) == (jobs[0], True)


class Acting(JobAdmin):
    actions = ["finish", "export", "confirm", "reprice", "promote", "surprise"]

    def has_change_permission(self, request, obj=None):
        return super().has_change_permission(request) and (obj is None or obj.owner == "mine")

    @admin.action(description="Finish 100%% of the %(verbose_name_plural)s", permissions=["change"])
    def finish(self, request, queryset):
        self.message_user(request, f"Finished {queryset.update(status='d')}.")

    def export(self, request, queryset):
        return HttpResponse("a,b")

    def confirm(self, request, queryset):
        return self.ask(request)

    def ask(self, request):
        return render(request, "confirm.html")

    def reprice(self, request, queryset):
        queryset.update(price=request.POST["price"])

    def promote(self, request, queryset):
        User.objects.filter(username__in=queryset.values("owner")).update(is_staff=True)

    def surprise(self, request, queryset):
        queryset.update(status="d")
        return PAGES[0]


PAGES = [HttpResponse()]


def test_actions_that_it_cannot_drive_are_left_out_and_named_by_check(boss, jobs):
    desk = Desk(boss, Acting)
    assert list(desk("find_records", limit=0)["actions"]) == ["finish", "surprise"]
    assert [each.split("'")[1] for each in warnings()] == ["export", "confirm", "reprice", "promote"]
    for name in ("export", "delete_selected"):
        with refused("has no action"):
            desk.act(name, jobs[0])
    with refused("undone"):
        desk.act("surprise", jobs[0])
    with refused("may not"):
        desk.act("finish", *jobs)
    with refused("has no action"):
        Desk(make_user("workshop.view_job", is_staff=True), Acting).act("finish", jobs[0])
    assert not (Job.objects.filter(status="d"))
    assert not (LogEntry.objects.all())


@pytest.mark.parametrize("meanwhile", [{}, {"is_staff": False}, {"is_superuser": False}])
def test_an_action_waits_for_approval_and_then_needs_the_permission_still(boss, jobs, meanwhile):
    agent = type("Clerk", (Agent,), {"name": "clerk", "access": "users", "tools": [Desk(boss, Acting).records]})
    call = run_call(boss, "run_admin_action", agent=agent, action="finish", ids=[jobs[0].pk])
    assert call.status == "waiting"
    assert "Finish 100% of the jobs: job" in json.dumps(call.preview)
    call.respond(boss, approved=True)
    User.objects.filter(pk=boss.pk).update(**meanwhile)
    with FunctionModel(lambda request: "OK"):
        finish(call.run)
    assert Job.objects.filter(status="d").count() == LogEntry.objects.count() == (0 if meanwhile else 1)


@pytest.mark.parametrize("who", [{"is_staff": False}, {"is_staff": True, "is_active": False}])
def test_someone_who_cannot_enter_the_admin_has_no_tools(who):
    with refused("No such tool"):
        Desk(make_user(is_superuser=True, **who))("find_records")


def test_a_missing_request_attribute_hides_the_model_and_never_widens_it(boss, jobs, caplog):
    class ByTenant(JobAdmin):
        def get_queryset(self, request):
            tenant = getattr(request, "tenant", None)
            return Job.objects.filter(owner=tenant) if tenant else Job.objects.all()

    class WithTenant(AdminAccess):
        def prepare_request(self, ctx, request):
            request.tenant = "mine"

    desk = Desk(boss, ByTenant, [(Bench, admin.ModelAdmin)])
    with refused("There is no model"):
        desk("find_records")
    assert "request.tenant" in caplog.text
    assert "W204" in warnings()[0]
    assert Desk(boss, ByTenant, access=WithTenant).column("title") == ["mine"]


def test_a_rule_in_an_overridden_view_is_not_bypassed(boss, jobs):
    class Guarded(JobAdmin):
        def changelist_view(self, request, extra_context=None):
            return super().changelist_view(request, {"title": "Jobs"})

        def change_view(self, request, *args, **kwargs):
            if request.user.username != "root":
                raise PermissionDenied
            return super().change_view(request, *args, **kwargs)

    desk = Desk(boss, Guarded)
    assert list(desk("find_records")["rows"][0]) == ["id", "title"]
    with refused():
        desk.change(jobs[0], title="x")
    assert "W203" in warnings()[0]


def test_secrets_and_the_apps_own_models_are_withheld(boss):
    others = [(model, admin.ModelAdmin) for model in (Session, Thread, User)]
    desk = Desk(boss, others=others, models=[Session, Thread, User, Note])
    assert list(desk.records.accesses) == ["auth.user"]
    assert "password" not in desk("find_records", "auth.user")["rows"][0]
    assert [each[11:15] for each in warnings()] == ["W202", "W202", "E201"]


@pytest.mark.parametrize("granting", [False, True])
def test_it_grants_nothing_unless_the_host_says_so(boss, granting):
    desk = Desk(boss, others=[(User, UserAdmin), (Group, GroupAdmin)], grant_permissions=granting)
    other, group, permission = make_user(), Group.objects.create(name="Team"), Permission.objects.first().pk
    desk.change(other, first_name="Sam", is_active=False)
    attempts = [{"is_active": True}, {"is_staff": True}, {"is_superuser": True}, {"email": "a@example.com"}]
    attempts += [{"username": "sam"}, {"groups": [group.pk]}, {"user_permissions": [permission]}]
    for obj, values in [*((other, each) for each in attempts), (group, {"permissions": [permission]})]:
        with nullcontext() if granting else refused():
            desk.change(obj, **values)
    with refused():
        desk.change(other, password="x")
    assert User.objects.get(pk=other.pk).password == other.password


def test_what_get_form_sets_on_base_fields_holds(boss, jobs):
    mine, theirs = (Bench.objects.create(owner=owner) for owner in ("mine", "theirs"))

    class Narrowing(JobAdmin):
        fields = ["title", "bench", "status"]

        def get_form(self, request, obj=None, **kwargs):
            form = super().get_form(request, obj, **kwargs)
            form.base_fields["bench"].queryset = Bench.objects.filter(owner="mine")
            form.base_fields["status"].choices = [("o", "Open")]
            return form

    desk = Desk(boss, Narrowing)
    for values in ({"bench": theirs.pk}, {"status": "d"}):
        with refused("valid choice"):
            desk.change(jobs[0], **values)
    desk.change(jobs[0], bench=mine.pk)


def test_a_form_may_be_wrapped_and_may_read_its_data(boss, jobs):
    bench = Bench.objects.create(name="saw")

    class Dependent(forms.ModelForm):
        def __init__(self, *args, request, **kwargs):
            super().__init__(*args, **kwargs)
            self.data = self.data.copy()
            self.fields["bench"].queryset = Bench.objects.filter(name=self.data.get("title"))

    class Wrapping(JobAdmin):
        form, fields = Dependent, ["title", "bench"]

        def get_form(self, request, obj=None, **kwargs):
            form = super().get_form(request, obj, **kwargs)
            return type("Wrapped", (form,), {"__new__": lambda cls, *a, **kw: form(*a, request=request, **kw)})

    Desk(boss, Wrapping).change(jobs[0], title="saw", bench=bench.pk)
    assert bench.job_set.get().title == "saw"


def test_a_new_record_gets_the_initial_values_of_the_admins_form(boss):
    bench = Bench.objects.create()

    class Prefilled(JobAdmin):
        fields = ["title", "bench", "status"]

        def formfield_for_dbfield(self, db_field, request, **kwargs):
            if initial := {"bench": bench.pk, "status": "d"}.get(db_field.name):
                kwargs.update(initial=initial, disabled=True)
            return super().formfield_for_dbfield(db_field, request, **kwargs)

    Desk(boss, Prefilled)("add_record", values={"title": "new"})
    assert Job.objects.values_list("bench", "status").get() == (bench.pk, "d")


def test_a_method_that_is_named_like_a_reverse_relation_does_not_open_it(boss, jobs):
    class Counting(admin.ModelAdmin):
        list_display = fields = readonly_fields = ["title", "notes"]

        def notes(self, obj):
            return obj.notes.count()

    assert list(Desk(boss, Counting)("find_records")["rows"][0]) == ["id", "title"]


def test_the_admin_decides_about_a_cascade(jobs):
    class Protecting(admin.ModelAdmin):
        def get_deleted_objects(self, objs, request):
            return *super().get_deleted_objects(objs, request)[:3], ["No"] * (objs[0].name == "kept")

    free, kept = (Bench.objects.create(name=name) for name in ("free", "kept"))
    Job.objects.update(bench=free)
    desk = Desk(make_user("workshop.view_bench", "workshop.delete_bench", is_staff=True), others=[(Bench, Protecting)])
    ctx = SimpleNamespace(user=desk.user)
    (tool,) = (each for each in desk.records.list_tools(ctx) if each.name == "delete_records")
    assert tool.preview(ctx, model="workshop.bench", ids=[free.pk]).rows[-1] == ("Kept, but unlinked", None, "2 jobs")
    desk("delete_records", "workshop.bench", ids=[free.pk])
    with refused("depend"):
        desk("delete_records", "workshop.bench", ids=[kept.pk])


@isolate_apps("tests.contrib.workshop")
def test_a_model_with_permissions_counts_as_a_group():
    class Team(models.Model):  # noqa: DJ008
        allowed = models.ManyToManyField(Permission, related_name="+")

        class Meta:
            app_label = "workshop"

    class Circle(Group):
        class Meta:
            app_label, proxy = "workshop", True

    assert sensitive.holds_grants(Team)
    assert not sensitive.holds_grants(User)
    for model in (Team, Circle):
        assert sensitive.grants(User, "belongs_to", forms.ModelChoiceField(model.objects.all()))
