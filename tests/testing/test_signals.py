"""The kit sends the signals that a commit would, once each."""

from contextlib import nullcontext

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from agentenkit import mail, signals, testing, tool
from agentenkit.testing import ScriptedModel, call
from tests.support.engine import agent_with

pytestmark = pytest.mark.django_db


@tool(atomic=True, approval=True)
def pay() -> str:
    """Pay."""
    return "Paid"


@pytest.fixture
def ended():
    return []


@pytest.fixture
def agent(ended):
    return agent_with(pay, on_run_end=lambda self, ctx: ended.append(ctx.run.status))


@pytest.mark.parametrize("captured", [False, True])
def test_each_signal_is_sent_once_and_in_order(agent, ended, user, captured, django_capture_on_commit_callbacks):
    heard, names = [], ["run_started", "input_requested", "call_finished", "run_ended"]

    def hear(signal, **kwargs):
        heard.extend(name for name in names if getattr(signals, name) is signal)

    for name in names:
        getattr(signals, name).connect(hear)
    capturing = django_capture_on_commit_callbacks(execute=True) if captured else nullcontext()
    with capturing, ScriptedModel(call("pay"), "Done"):
        run = agent.run("Pay", user=user)
        assert heard == names[:2]
        testing.approve(run, user)
        assert (heard, ended) == (names, ["COMPLETED"])
    assert (heard, ended) == (names, ["COMPLETED"])


@pytest.mark.django_db(transaction=True)
def test_real_commits_send_them_once_too(agent, ended):
    with ScriptedModel("Done"):
        testing.finish(agent.enqueue("Hello"))
    assert ended == ["COMPLETED"]


def test_run_and_stop_send_them_outside_the_kits_blocks(ended, configure):
    configure(MODELS={"default": {"MODEL": testing.FunctionModel(lambda request: "Done")}})
    agent = agent_with(on_output=lambda *args: None, on_run_end=lambda self, ctx: ended.append(ctx.run.status))
    agent.enqueue("Hello").stop()
    agent.run("Hello")
    assert ended == ["CANCELLED", "COMPLETED"]


def test_an_async_test_gets_them(agent, ended):
    async def test():
        with ScriptedModel("Done"):
            await agent.arun("Hello")

    async_to_sync(test)()
    assert ended == ["COMPLETED"]


def test_they_wait_for_the_hosts_transaction_and_go_with_its_rollback(agent, ended):
    with testing.block_real_models():
        run = agent.enqueue("Hello")
        with transaction.atomic():
            run.stop()
            transaction.set_rollback(True)
        with transaction.atomic():
            run.stop()
            transaction.on_commit(lambda: ended.append("The host's own"))
            assert ended == []
        assert ended == ["CANCELLED"]


def test_what_the_test_has_sent_itself_is_not_sent_again(agent, ended, django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks(execute=True):
        agent.enqueue("Hello").stop()
    with ScriptedModel("Done"):
        agent.run("Hello")
    assert ended == ["CANCELLED", "COMPLETED"]


def test_mail_to_approvers_is_in_the_outbox(agent, user, settings, mailoutbox, request):
    # Django 6.1 warns without it.
    settings.MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}
    signals.input_requested.connect(mail.email_approvers)
    request.addfinalizer(lambda: signals.input_requested.disconnect(mail.email_approvers))
    with ScriptedModel(call("pay"), "Done"):
        run = agent.run("Pay", user=user)
        assert [message.to for message in mailoutbox] == [[user.email]]
        assert testing.approve(run, user).text == "Done"
