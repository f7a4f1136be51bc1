"""The chaos test's conversations. Each goes through HTTP alone, and afterwards checks what the database holds."""

import time
import uuid
from contextlib import suppress

import requests

from agentenkit.models import AuditRecord, Thread
from tests.agents.faults import TOOLS, Trace
from tests.faults.plans import PLACES, plan, use
from tests.faults.promises import check_promises, check_ran_as_planned
from tests.faults.views import View
from tests.support.models import call, script
from tests.testapp.models import Effect

STUCK_SECONDS = 240


def random_tools(random):
    names = random.choices([tool.name for tool in TOOLS], k=random.randint(1, 2))
    return use(Trace(), *names, seconds=round(random.uniform(0, 1), 2)) | {"text": "Let me see."}


def random_answer(random):
    return {"words": random.randint(20, 80), "rate": 50}


class Client:
    """Sends a message, follows the thread on the event stream and answers its cards."""

    def __init__(self):
        self.view, self.answered, self.thread_id, self.queued = View(), set(), None, 0

    def converse(self, sessions):
        (self.http, self.operator), self.deadline = sessions.pop(), time.monotonic() + STUCK_SECONDS
        try:
            self.talk()
            self.view.check_equals(self.history())
        finally:
            sessions.append((self.http, self.operator))

    def send(self, prompt, agent="chaos_front", **options):
        message = {"agent": agent, "prompt": prompt, "clientMessageId": uuid.uuid4().hex, "threadId": self.thread_id}
        self.thread_id = self.insist("POST", "/api/agent/run", [202], json=message | options).json()["threadId"]

    def history(self):
        return self.insist("GET", "/api/agent/history", [200], params={"threadId": self.thread_id}).json()

    def follow(self, until_shown=""):
        """Until the thread is idle, and shows that text."""

        def going_on():
            assert time.monotonic() < self.deadline, f"Stuck while {self.view.state}"
            self.answer_cards()
            return not (self.view.ended and (not until_shown or until_shown in self.view.entries.values()))

        self.view.follow(self.http, self.thread_id, going_on)

    def answer_cards(self):
        for card in self.view.pending:
            if (version := (card["toolCallId"], card["version"])) not in self.answered:
                self.answered.add(version)
                # An interrupted plain tool is always rejected here, so none may start twice.
                answer = {"toolCallId": card["toolCallId"], "approved": card["reason"] == "approval"}
                about = {"threadId": self.thread_id, "version": card["version"]}
                self.insist("POST", "/api/agent/respond", [200, 409], json=answer | about)

    def insist(self, method, path, statuses, http=None, **options):
        while time.monotonic() < self.deadline:
            with suppress(requests.RequestException):
                response = (http or self.http).request(method, path, allow_redirects=False, **options)
                if response.status_code < 500:
                    assert response.status_code in statuses, response.text
                    return response
            time.sleep(0.3)
        raise AssertionError(f"The site never answered {path}")

    def check_conversation(self, *roles):
        """Each message is there once, and was delivered in order under one key."""
        check_promises(self.thread_id)
        thread = Thread.objects.get(pk=self.thread_id)
        assert set(thread.runs.values_list("status", flat=True)) == {"COMPLETED"}
        messages = list(thread.messages.filter(superseded=False).order_by("seq"))
        assert [message.role for message in messages if message.role != "system"] == list(roles)
        due = [str(message.pk) for message in messages if message.role != "user" and message.text]
        delivered = {each["key"]: each["message"] for each in Trace(f"delivered-{thread.pk}").starts}
        assert list(delivered.values()) == due, "An entry was not delivered, or out of order, or under two keys"
        return thread, messages


class OneRun(Client):
    """Tools and approvals, alone, in a network or in a subagent."""

    runs = 1

    def __init__(self, random):
        super().__init__()
        steps = [random_tools(random) for _ in range(random.randint(1, 2))]
        place = random.choice(["saver", *PLACES, "subagent in a network"])
        self.plan = plan(*steps, random_answer(random), place=place)

    def talk(self):
        self.send(self.plan.prompt, self.plan.agent)
        self.follow()

    def check(self):
        check_ran_as_planned(self.thread_id, self.plan)


class Queuer(Client):
    """Writes twice more while the agent works."""

    runs = 3

    def __init__(self, random):
        super().__init__()
        self.prompts = [script(random_tools(random), answer) for answer in [random_answer(random), "Second", "Third"]]

    def talk(self):
        for prompt in self.prompts:
            self.send(prompt, ifBusy="queue")
        self.queued = len(self.history()["queuedMessages"])
        self.follow("Third")

    def check(self):
        _, messages = self.check_conversation(*["user", "assistant", "assistant"] * 3)
        assert [message.text for message in messages if message.role == "user"] == self.prompts


class Takeover(Client):
    """Asks for a person, who replies in the admin and hands the next message back to the agent."""

    # The run that hands over, the message to the person, and the run that answers it.
    runs = 3

    def __init__(self, random):
        super().__init__()
        self.first, self.second = script(random_tools(random), call("ask_for_person")), script("Back again")

    def talk(self):
        self.send(self.first)
        self.follow()
        self.moderate("reply", text="A person here", key=uuid.uuid4().hex)
        self.follow("A person here")
        self.send(self.second)
        self.moderate("hand-back")
        self.follow("Back again")

    def moderate(self, action, **data):
        self.insist("POST", f"/admin/agentenkit/thread/{self.thread_id}/{action}/", [302], self.operator, data=data)

    def check(self):
        thread, _ = self.check_conversation("user", "assistant", "assistant", "operator", "user", "assistant")
        steps = ["handed_over", "taken_over", "replied", "handed_back"]
        audited = AuditRecord.objects.filter(thread_id=thread.pk, action__in=steps).order_by("pk")
        assert [record.action for record in audited] == steps


class RecordWriter(Client):
    """Adds a record, changes another and deletes a third, each after its approval."""

    runs = 1

    def __init__(self, random):
        super().__init__()
        self.key = uuid.uuid4().hex
        changed, deleted = (Effect.objects.create(name="record", key=f"{self.key} {n}").pk for n in range(2))
        steps = [
            call("add_record", model="testapp.effect", values={"name": "record", "key": f"{self.key} added"}),
            call("change_records", model="testapp.effect", ids=[changed], values={"key": f"{self.key} changed"}),
            call("delete_records", model="testapp.effect", ids=[deleted]),
        ]
        self.prompt = script(*random.sample(steps, 3), random_answer(random))

    def talk(self):
        self.send(self.prompt)
        self.follow()

    def check(self):
        thread, _ = self.check_conversation("user", *["assistant"] * 4)
        assert list(thread.calls.values_list("status", flat=True)) == ["done"] * 3
        keys = Effect.objects.filter(name="record", key__startswith=self.key).values_list("key", flat=True)
        assert sorted(keys) == [f"{self.key} added", f"{self.key} changed"]
