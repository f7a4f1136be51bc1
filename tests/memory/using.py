import json

from agentenkit.testing import ScriptedModel, call
from tests.support.engine import results


def use(agent, user, name, scope="", **arguments):
    """What the model is told of one call, in a new thread."""
    with ScriptedModel(call(name, **arguments), "Done") as model:
        agent.run("Go", user=user, scope=scope)
    return results(model.requests[1])[0]


def recall(agent, user, query, scope=""):
    return [each["text"] for each in json.loads(use(agent, user, "recall", scope, query=query).text)]
