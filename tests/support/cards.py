"""For the tests of cards, the inbox and e-mail."""

from agentenkit import Policy, testing
from agentenkit.testing import ScriptedModel, call
from tests.agents.cards import Clerk

SCRIPTED = {"Agentenkit": "en"}


def waiting(user, tool="repay", /, *, prompt="Please", subject=None, agent=Clerk, **arguments):
    """A call that waits, by default for a manager."""
    arguments = {"key": "k", "amount": 500} | arguments if tool == "repay" else arguments
    with ScriptedModel(call(tool, **arguments)):
        return testing.pending(agent.run(prompt, user=user, subject=subject))


class ByDomain(Policy):
    """A user's tenant is the domain of their address."""

    def approvers(self, call):
        return super().approvers(call).filter(email__endswith="@" + call.thread.user.email.partition("@")[2])


def violations(page, node_modules):
    page.evaluate((node_modules / "axe-core/axe.min.js").read_text())
    found = page.evaluate("axe.run()")["violations"]
    return [(each["id"], [node["html"] for node in each["nodes"]]) for each in found]
