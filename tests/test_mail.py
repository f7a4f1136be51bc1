import threading

import pytest

from agentenkit import mail, signals, testing
from agentenkit.testing import ScriptedModel, call
from agentenkit.utils.background import per_process
from tests.agents.cards import APPROVE, Clerk
from tests.support.cards import waiting
from tests.support.console import TENANTS, make_operator
from tests.support.users import make_user
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def connected(configure, settings):
    # Django 6.1 warns without it.
    settings.MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}
    configure(SITE_URL="https://shop.example.com/")
    signals.input_requested.connect(mail.email_approvers)
    yield
    signals.input_requested.disconnect(mail.email_approvers)
    settled()


def settled():
    """Both threads have come to the end of what was queued."""
    barrier = threading.Barrier(2)
    for future in [mail.sender().submit(barrier.wait, 30) for _ in range(2)]:
        future.result()


def recipients(outbox):
    settled()
    return sorted(message.to for message in outbox)


def test_the_operators_of_its_tenant_hear_of_a_thread_that_needs_a_person(configure, mailoutbox, user, request):
    configure(POLICY=TENANTS, SITE_URL="https://shop.example.com/")
    signals.person_needed.connect(mail.email_operators)
    request.addfinalizer(lambda: signals.person_needed.disconnect(mail.email_operators))
    for scope in ["north", "south"]:
        make_operator(last_name=scope, email=f"{scope}@example.com")
    thread = Clerk.import_history([], user=user, scope="north")
    thread.hand_over("A secret")
    assert recipients(mailoutbox) == [["north@example.com"]]
    assert f"https://shop.example.com/admin/agentenkit/thread/{thread.pk}/change/" in mailoutbox[0].body
    assert "secret" not in mailoutbox[0].body


def test_each_approver_gets_one_mail_and_the_requester_and_outsiders_none(configure, mailoutbox):
    configure(POLICY="tests.support.cards.ByDomain", SITE_URL="https://shop.example.com/")
    for address in ["a@example.com", "b@example.com", "outsider@example.org"]:
        make_user(APPROVE, email=address)
    make_user(APPROVE, is_active=False), make_user()
    pending = waiting(make_user(APPROVE))
    assert recipients(mailoutbox) == [["a@example.com"], ["b@example.com"]]
    assert f"\nhttps://shop.example.com/chat/inbox/?call={pending.pk}\n" in mailoutbox[0].body


def test_the_threads_user_is_led_to_the_chat(user, mailoutbox):
    pending = waiting(user, "inquire", kind="text")
    assert recipients(mailoutbox) == [[user.email]]
    assert mailoutbox[0].subject == "Your answer is needed: Inquire"
    assert f"https://shop.example.com/chat/?thread={pending.thread_id}" in mailoutbox[0].body


def test_an_edit_that_needs_a_manager_mails_the_manager(user, mailoutbox):
    manager, pending = make_user(APPROVE), waiting(user, amount=5)
    assert recipients(mailoutbox) == [[user.email]]
    pending.respond(user, arguments={"key": "k", "amount": 500})
    assert recipients(mailoutbox) == sorted([[user.email], [manager.email]])


def test_text_stays_text_in_the_headers_and_the_arguments_stay_on_the_site(mailoutbox):
    manager = make_user(APPROVE)
    waiting(make_user(first_name="A&B\r\nBcc: x@example.org"), key="confidential")
    assert recipients(mailoutbox) == [[manager.email]]
    assert "A&B Bcc: x@example.org" in mailoutbox[0].subject
    assert mailoutbox[0].message()["Bcc"] is None
    assert "confidential" not in mailoutbox[0].body


def test_a_mail_server_that_hangs_and_fails_holds_up_neither_the_run_nor_other_mails(user, monkeypatch, caplog):
    managers, tried, release = [make_user(APPROVE), make_user(APPROVE)], [], threading.Event()

    def send_mail(subject, body, sender, to):
        tried.extend(to)
        release.wait(60)
        raise ConnectionError

    monkeypatch.setattr(mail, "send_mail", send_mail)
    monkeypatch.setattr(mail, "RETRY_SECONDS", [])
    with ScriptedModel(call("repay", key="k", amount=500), "Done"):
        run = Clerk.run("Please", user=user)
        eventually(lambda: tried)
        assert (testing.approve(run, managers[0]).text, len(tried)) == ("Done", 1)
    release.set()
    settled()
    assert sorted(tried) == sorted(manager.email for manager in managers)
    assert "was not sent" in caplog.text


@pytest.mark.parametrize("answered", [False, True])
def test_a_mail_that_fails_is_sent_again_while_the_call_waits(user, monkeypatch, mailoutbox, answered):
    reached, missed = make_user(APPROVE), make_user(APPROVE)
    tried, send_mail, retry = [], mail.send_mail, threading.Event()

    def fail_once(subject, body, sender, to):
        tried.extend(to)
        if to == [missed.email] and tried.count(missed.email) == 1:
            retry.wait(60)
            raise ConnectionError
        send_mail(subject, body, sender, to)

    monkeypatch.setattr(mail, "send_mail", fail_once)
    monkeypatch.setattr(mail, "RETRY_SECONDS", [0])
    monkeypatch.setattr(mail, "slots", per_process(threading.BoundedSemaphore))
    pending = waiting(user)
    eventually(lambda: missed.email in tried)
    if answered:
        pending.respond(reached)
    retry.set()
    assert mail.slots().acquire(timeout=30)
    assert recipients(mailoutbox) == sorted([[reached.email], [missed.email]][: 1 if answered else 2])


def test_without_a_site_url_the_mail_has_no_link_and_the_log_says_why(user, configure, mailoutbox, caplog):
    configure(SITE_URL="")
    waiting(user, amount=5)
    assert recipients(mailoutbox) == [[user.email]]
    assert "/chat/" not in mailoutbox[0].body
    assert "SITE_URL" in caplog.text
