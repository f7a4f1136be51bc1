"""An agent whose model says nothing, or is cut off, as the last message asks."""

from agentenkit import Agent
from agentenkit.parts import text_of
from agentenkit.testing import FunctionModel, call, say
from tests.agents.chat import look_up


def reply(request):
    last = request.turns[-1]
    if last.role == "tool":
        return say(" \n", reasoning="Nothing to add.")
    replies = {"Look it up": call("look_up", number=7), "Is it safe?": say("It is safe to", truncated=True)}
    return replies.get(text_of(last.parts), "It has shipped.")


class Faltering(Agent):
    name = "faltering"
    access = "users"
    tools = [look_up]

    def get_model(self, ctx):
        return {"MODEL": FunctionModel(reply)}
