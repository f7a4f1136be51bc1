"""What the JSON API and AG-UI say of a reply that is empty or cut off."""

from tests.agui.test_server import connect  # noqa: F401


def test_the_api_fails_an_empty_reply_and_marks_a_cut_off_one(live):
    history = live.reach(live.start("Look it up", agent="faltering"), "FAILED")
    assert history["runs"][-1]["errorCode"] == "empty_reply"
    assert live.reach(live.start("Is it safe?", agent="faltering"))["entries"][-1]["ending"] == "truncated"


def test_an_empty_reply_is_an_error_in_ag_ui(connect):  # noqa: F811
    (error,) = connect("faltering").run("Look it up").of("RUN_ERROR")
    assert error["code"] == "empty_reply"


def test_a_cut_off_answer_says_so_in_ag_ui_and_stays_so(connect):  # noqa: F811
    client = connect("faltering").run("Is it safe?")
    _role, answer = client.contents[-1]
    assert answer.endswith("[This answer was cut off before its end.]")
    assert answer.count("cut off") == 1
    assert not client.run("Is it safe?").of("MESSAGES_SNAPSHOT")
