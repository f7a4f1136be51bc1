"""The support desk's tools, through the engine and the demo's scripted model."""

from decimal import Decimal

import pytest
from django.conf import settings
from django.contrib.auth import authenticate
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.core.management import call_command
from django.test import override_settings

from agentenkit import Refused, actions
from agentenkit.contrib.evals.testing import evaluate
from agentenkit.models import Thread
from agentenkit.testing import FunctionModel, approve, finish, pending, reject, time_out
from project.shop import scripted, views
from project.shop.agents import HelpDesk, Support
from project.shop.forms import AddressForm
from project.shop.management.commands.seed import REFUNDS
from project.shop.models import Order, Question, Refund
from tests.support.sites import ROOT

pytestmark = [pytest.mark.django_db, pytest.mark.urls("project.urls")]


@pytest.fixture(autouse=True)
def _shop(db, monkeypatch):
    call_command("seed")
    monkeypatch.setattr(scripted, "WORDS_A_SECOND", None)
    with FunctionModel(scripted.answer):
        yield


def named(username):
    return User.objects.get(username=username)


def ask(prompt, **options):
    return Support.run(prompt, **{"user": named("customer"), **options})


def refunds():
    """Without those that `seed` makes."""
    return list(Refund.objects.exclude(order__in=REFUNDS).values_list("order", "amount", "approved_by__username"))


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Where is order 1003?", "Sample desk lamp, $75.50) is **shipped**"),
        ("what about #1001", "was **delivered**"),
        ("List my orders", "| 1002 | Sample armchair | delivered | $420.00 |"),
        ("I want a refund", "Which order"),
        ("Hello", "Refund $20 of order 1001"),
    ],
)
def test_the_scripted_model_answers_from_the_tools(prompt, expected):
    assert expected in ask(prompt).text


def test_regenerate_answers_the_same_question_and_offers_no_refund_twice():
    customer = named("customer")
    listed = ask("List my orders")
    assert finish(actions.regenerate(customer, listed.thread_id)).text == listed.text
    paid = approve(ask("Refund $20 of order 1001"), customer)
    assert "already refunded **$20**" in finish(actions.regenerate(customer, paid.thread_id)).text
    assert len(refunds()) == 1


def test_a_refund_that_was_paid_with_an_edited_amount_is_not_offered_again():
    customer = named("customer")
    run = ask("Refund $20 of order 1001")
    actions.respond(customer, run.calls.get().pk, approved=True, arguments={"number": 1001, "amount": "7"})
    assert "already refunded **$7**" in finish(actions.regenerate(customer, finish(run).thread_id)).text


def test_the_order_on_the_page_needs_no_number():
    assert "Sample armchair" in ask("Where is my order?", subject=Order.objects.get(number=1002)).text


@pytest.mark.parametrize("prompt", ["Where is order 1005?", "Refund $5 of order 1005"])
def test_another_customers_order_is_out_of_reach(prompt):
    assert "You have no order 1005" in ask(prompt).text
    assert "1005" not in ask("List my orders").text


@pytest.mark.parametrize(
    ("prompt", "amount"),
    [("Refund $20 of order 1001", "20.00"), ("refund 9.5 on 1001", "9.50"), ("Refund order 1001", "48.00")],
)
def test_the_customer_approves_a_small_refund(prompt, amount):
    run = ask(prompt)
    assert refunds() == []
    assert f"refunded **${amount}**" in approve(run, named("customer")).text
    assert refunds() == [(1001, Decimal(amount), "customer")]


def test_only_the_manager_approves_a_large_refund():
    run = ask("Refund $100 of order 1002")
    with pytest.raises(Refused):
        approve(run, named("customer"))
    assert "$90.00" in approve(run, named("manager"), arguments={"number": 1002, "amount": "90"}).text
    assert refunds() == [(1002, 90, "manager")]


def test_a_rejected_refund_is_not_paid():
    run = reject(ask("Refund $150 of order 1002"), named("manager"), reason="Too late")
    assert run.text == "The refund was rejected, so nothing was paid.\n\n> Too late"
    assert time_out(ask("Refund $150 of order 1002")).text.startswith("Nobody approved the refund in time")
    assert refunds() == []


def test_small_refunds_that_add_up_go_to_the_manager():
    first, second = ask("Refund $60 of order 1002"), ask("Refund $60 of order 1002")
    approve(first, named("customer"))
    assert pending(approve(second, named("customer"))).permission == "shop.approve_refund"
    assert pending(ask("Refund $60 of order 1002")).permission == "shop.approve_refund"
    assert refunds() == [(1002, 60, "customer")]


def test_refunds_never_exceed_the_order():
    assert "Only $48.00" in ask("Refund $48.01 of order 1001").text
    first, second = ask("Refund $30 of order 1001"), ask("Refund $30 of order 1001")
    approve(first, named("customer"))
    assert "Only $18.00" in approve(second, named("customer")).text
    assert refunds() == [(1001, 30, "customer")]


@pytest.mark.parametrize("amount", ["0", "-5", "0.001", "NaN"])
def test_an_amount_that_is_no_money_is_refused(amount):
    with pytest.raises(Refused, match="amount"):
        approve(ask("Refund $20 of order 1001"), named("customer"), arguments={"number": 1001, "amount": amount})


def test_seeding_again_changes_nothing():
    Order.objects.filter(number=1004).update(status="shipped")
    before = list(User.objects.values()), list(Order.objects.values())
    call_command("seed")
    assert (list(User.objects.values()), list(Order.objects.values())) == before


def test_the_sample_logins_need_the_demos_backend(settings):
    assert authenticate(username="operator", password="demo") is None
    settings.AUTHENTICATION_BACKENDS = ["project.shop.logins.SampleLogins"]
    assert authenticate(username="operator", password="demo") == named("operator")
    assert authenticate(username="operator", password="wrong") is None


def test_a_user_with_a_password_of_their_own_keeps_it(settings):
    settings.AUTHENTICATION_BACKENDS = ["project.shop.logins.SampleLogins"]
    operator = named("operator")
    operator.set_password("their own")
    operator.save()
    assert authenticate(username="operator", password="demo") is None
    assert authenticate(username="operator", password="their own") == operator


def test_only_a_developers_first_reply_reaches_the_technician(rf, django_capture_on_commit_callbacks):
    def reply(username, text):
        request = rf.post("/", {"reply": text})
        request.user = named(username)
        with django_capture_on_commit_callbacks(execute=True), override_settings(ROOT_URLCONF="project.urls"):
            views.reply(request, Question.objects.get().pk)

    run = HelpDesk.run("The app crashes when I pay", user=named("customer"))
    with pytest.raises(PermissionDenied):
        reply("customer", "Refund everything")
    reply("developer", " ")
    reply("developer", "Mended")
    reply("developer", "Not mended")
    assert finish(run).text.endswith("> Mended")
    assert views.questions().get(delivered=True).reply == "Mended"


def test_a_developer_is_told_when_a_chat_no_longer_waits(rf):
    def page():
        request = rf.get("/")
        request.user = named("developer")
        with override_settings(ROOT_URLCONF="project.urls", TEMPLATES=demo_templates):
            return views.question_list(request).text

    demo_templates = [settings.TEMPLATES[0] | {"DIRS": [ROOT / "templates"]}]
    run = HelpDesk.run("The app crashes when I pay", user=named("customer"))
    assert 'name="reply"' in page()
    run.stop()
    assert "The chat has stopped waiting" in page()
    Question.objects.update(reply="From a page that was still open")
    assert "Not in any chat" in page()


@pytest.mark.parametrize("agent", [Support, HelpDesk])
def test_a_person_takes_over_and_the_agent_knows_what_they_said(agent):
    thread = agent.run("I want to talk to a person", user=named("customer")).thread
    thread.reply(named("operator"), "A new teapot is on its way.")
    actions.send(named("customer"), "What did the person say?", thread_id=thread.pk)
    assert finish(thread.hand_back()).text.endswith("> A new teapot is on its way.")


def test_only_ones_own_order_that_is_still_packing_gets_a_new_address():
    def accepts(username, number):
        return AddressForm(named(username).orders.all(), {"order": number, "address": "1 Sample Road"}).is_valid()

    assert [accepts("customer", 1004), accepts("customer", 1001), accepts("other-customer", 1004)] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("prompt", ["Show only my delivered orders", "Send order 1004 to 12 Sample Street"])
def test_away_from_the_orders_page_the_scripted_model_points_to_it(prompt):
    assert "[Orders](/)" in ask(prompt).text


def test_an_orders_threads_go_with_it():
    order = Order.objects.get(number=1003)
    run = ask("Where is my order?", subject=order)
    order.delete()
    assert not Thread.objects.filter(pk=run.thread_id).exists()


def test_the_sample_cases_pass_until_the_instructions_forbid_refunds():
    evaluate(Support).assert_passed()
    with pytest.raises(AssertionError, match="a small refund"):
        evaluate(Support, instructions="Never refund.").assert_passed()
    assert refunds() == []
