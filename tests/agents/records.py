from agentenkit import Agent
from agentenkit.contrib.records import ModelAccess, Records
from tests.contrib.workshop.models import Bench, Job, Note, Slot, Tag


class Own(ModelAccess):
    def get_queryset(self, ctx):
        return self.model.objects.filter(owner=ctx.user.username)

    def get_new(self, ctx):
        return self.model(owner=ctx.user.username)


class Jobs(Own):
    model = Job
    writable = ["title", "code", "status", "price", "urgent", "due", "started", "effort", "details", "bench", "tags"]
    fields = [*writable, "bench__name", "bench__budget", "tags__name", "notes__text"]
    allow = ["add", "change", "delete"]


class Benches(Own):
    model = Bench
    fields = ["name", "budget"]
    allow = ["delete"]


class Tags(Own):
    model = Tag
    fields = ["name"]


class Notes(Own):
    model = Note
    fields = ["text", "job", "job__bench__name"]
    writable = ["text"]
    allow = ["change", "delete"]


class Slots(Own):
    model = Slot
    fields = ["day", "hours", "bench__name", "bench__job__title"]
    writable = ["hours"]
    allow = ["change", "delete"]


class Foreman(Agent):
    name = "foreman"
    access = "users"
    tools = [Records(Jobs, Benches, Tags, Notes, Slots)]
