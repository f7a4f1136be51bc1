"""Prompts that script a whole run, with the steps and calls that it should produce."""

from collections import Counter
from dataclasses import dataclass

from agentenkit import actions
from tests.support.models import call, script

PLACES = ["alone", "network", "subagent"]


@dataclass
class Plan:
    agent: str
    prompt: str
    answers: Counter
    calls: Counter

    def send(self, user, **options):
        return actions.send(user, self.prompt, agent=self.agent, **options)


def plan(*steps, place="alone"):
    """The steps are played by the clerk, by the clerk as a network's second agent, or by a subagent of either.

    All but the clerk have an `on_output`. The "saver" is a clerk that has one too.
    """
    calls = Counter(each["name"] for step in steps if isinstance(step, dict) for each in step.get("calls", []))
    if place == "saver":
        return Plan("faults_saver", script(*steps), Counter(faults_saver=len(steps)), calls)
    answers = Counter(faults_clerk=len(steps))
    if "subagent" in place:
        answers = Counter(faults_helper=len(steps), faults_clerk=2)
        calls["faults_helper"] = 1
        steps = [call("faults_helper", task=script(*steps)), "The helper is done."]
    if "network" in place:
        return Plan("faults_desk", script("Over to the clerk.", *steps), answers + Counter(faults_opener=1), calls)
    return Plan("faults_clerk", script(*steps), answers, calls)


def use(trace, *names, **arguments):
    """A step that calls these tools side by side."""
    return {"calls": [{"name": name, "args": {"label": trace.label, **arguments}} for name in names]}
