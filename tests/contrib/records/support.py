import json
from types import SimpleNamespace

from agentenkit.contrib.records import Records
from agentenkit.db.routers import on_primary
from agentenkit.testing import FunctionModel, call
from tests.agents.records import Benches, Foreman, Jobs, Notes, Slots, Tags

ME = SimpleNamespace(user=SimpleNamespace(pk=1, username="me", has_perm=lambda permission: True))
JOB = "workshop.job"


def records_with(base=Jobs, **attributes):
    """The foreman's records, with these attributes in a subclass of `base`."""
    return Records(
        *(
            type("Changed", (each,), attributes) if each is base else each
            for each in (Jobs, Benches, Tags, Notes, Slots)
        )
    )


@on_primary()
def ask(name, model=JOB, *, records=Foreman.tools[0], ctx=ME, **arguments):
    """Call a tool without a run, and return what the model would get."""
    tool = next(each for each in records.list_tools(ctx) if each.name == name)
    return tool.invoke(ctx, json.loads(json.dumps({"model": model, **arguments}, default=str))).content


def find(model=JOB, **arguments):
    return ask("find_records", model, **arguments)


def summarize(model=JOB, **arguments):
    return ask("summarize_records", model, **arguments)["rows"]


def where(field, op, value, **more):
    return [{"field": field, "op": op, "value": value, **more}]


def titles(**arguments):
    return [row["title"] for row in find(**arguments)["rows"]]


def run_call(user, name, model=JOB, *, agent=Foreman, **arguments):
    """The call, once it has ended or waits."""
    steps = iter([call(name, model=model, **arguments)])
    with FunctionModel(lambda request: next(steps, "OK")):
        return agent.run("Go", user=user).calls.get()
