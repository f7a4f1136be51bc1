"""A host's page that offers tools, and what the model hears of it."""

import json
import re

from tests.browser.chats import Chat
from tests.support.models import call, script
from tests.support.waiting import eventually

EMBED = '{% agent_chat "pilot" %}'
# Not a note in square brackets.
JSON = re.compile(r"{|\[(?![A-Z])")


def run_js(page, source):
    """Run statements that have `page`, the API, and `log`, a list that is kept."""
    prelude = 'const { page } = await customElements.whenDefined("agent-chat"); window.log ??= [];'
    return page.evaluate(f"async () => {{ {prelude} {source} }}")


def until(page, condition):
    """Playwright's own wait evaluates a string, which a strict policy forbids."""
    eventually(lambda: page.evaluate(condition))


class Piloted(Chat):
    def __init__(self, page, model, root=None, connection="live"):
        super().__init__(page, root, connection)
        self.model = model

    def js(self, source):
        return run_js(self.page, source)

    def play(self, *steps, phase="idle"):
        self.prompt = script(*steps, "Finished")
        self.ask(self.prompt, phase)

    def use(self, name, /, **arguments):
        """Have the model call a tool, and give what it is told."""
        self.play(call(name, **arguments))
        return self.results[-1]

    @property
    def bodies(self):
        return [request["body"] for request in self.model.requests(self.prompt)]

    @property
    def results(self):
        texts = [message["content"] for message in self.bodies[-1]["messages"] if message["role"] == "tool"]
        return [json.loads(text) if JSON.match(text) else text for text in texts]

    def tools(self, step=-1):
        return {tool["function"]["name"]: tool["function"] for tool in self.bodies[step].get("tools", [])}

    def context(self, step=-1):
        said = [message["content"] for message in self.bodies[step]["messages"] if message["role"] == "user"]
        shown = [json.loads(text.splitlines()[1]) for text in said if text.startswith("The user's page shows")]
        return {each["description"]: each["value"] for listed in shown[-1:] for each in listed}

    def offered(self):
        """The tools that the next message's model gets."""
        self.play()
        return self.tools()
