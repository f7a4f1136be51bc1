import json
import traceback

import pytest

from agentenkit.llm import provider_calls, transport
from agentenkit.llm.types import ModelFailure
from tests.llm import streams
from tests.llm.provider import KEY, Answer, complete
from tests.llm.streams import ANTHROPIC, APIS, ARGUMENTS, CHAT, EVERY, GOOGLE, REASONING, RESPONSES, TEXT
from tests.support.processes import free_port

pytestmark = pytest.mark.usefixtures("_both_ways")


def failure(provider, name, answer, **fields):
    with pytest.raises(ModelFailure) as caught:
        provider.ask(name, answer, **fields)
    return caught.value


def error(status, message="No.", /, headers=None, **fields):
    return Answer(json.dumps({"error": {"message": message, **fields}}).encode(), status, headers or {})


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize(
    ("status", "code"),
    {
        307: "rejected",
        400: "rejected",
        401: "credentials",
        402: "quota",
        403: "credentials",
        404: "rejected",
        408: "timeout",
        429: "rate_limited",
        500: "unavailable",
        503: "unavailable",
        529: "unavailable",
    }.items(),
)
def test_a_status_has_its_code_after_one_request_and_without_the_key(provider, name, status, code):
    failed = failure(provider, name, error(status, f"{KEY} will not do"), options={"max_retries": 3})
    assert failed.code == code
    assert len(provider.received) == 1
    assert "[key] will not do" in failed.detail
    assert KEY not in "".join(traceback.format_exception(failed))
    assert failed.__context__ is None


@pytest.mark.parametrize("name", APIS)
def test_retry_after_is_passed_on(provider, name):
    assert failure(provider, name, error(429, headers={"Retry-After": "7"})).retry_after == 7


@pytest.mark.parametrize(
    ("name", "answer", "code"),
    [
        (CHAT, error(400, "Too long", code=400, type="exceed_context_size_error"), "context_length"),
        (CHAT, error(500, "Context size has been exceeded.", type="server_error"), "context_length"),
        (CHAT, error(429, code="insufficient_quota", type="insufficient_quota"), "quota"),
        (CHAT, error(400, code="context_length_exceeded"), "context_length"),
        (RESPONSES, error(400, code="context_length_exceeded"), "context_length"),
        (RESPONSES, error(400, code="content_policy_violation"), "content"),
        (ANTHROPIC, error(400, "prompt is too long: 9 tokens > 8", type="invalid_request_error"), "context_length"),
        (ANTHROPIC, error(400, "Your credit balance is too low", type="invalid_request_error"), "quota"),
        (
            GOOGLE,
            error(400, "The input token count (9) exceeds the maximum", status="INVALID_ARGUMENT"),
            "context_length",
        ),
        (GOOGLE, error(400, "API key not valid.", details=[{"reason": "API_KEY_INVALID"}]), "credentials"),
    ],
)
def test_the_body_of_an_error_refines_its_code(provider, name, answer, code):
    assert failure(provider, name, answer).code == code


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("then", ["end", "drop"])
def test_a_cut_stream_is_never_a_reply(provider, name, then):
    body = EVERY[name](TEXT, REASONING, ARGUMENTS)
    between_events = body.index(b"\n\n", body.index(b"goes.")) + 2
    for length in (0, between_events, between_events + 40, body.index(b"Oslo")):
        assert failure(provider, name, Answer(body[:length], then=then)).code == "cut", length


@pytest.mark.parametrize(
    ("name", "event"),
    [
        (CHAT, {"type": "error", "error": {"message": "Overloaded", "type": "server_error"}}),
        (RESPONSES, {"type": "error", "code": "server_error", "message": "Overloaded", "sequence_number": 9}),
        (ANTHROPIC, {"type": "error", "error": {"message": "Overloaded", "type": "overloaded_error"}}),
        (GOOGLE, {"error": {"message": "Overloaded", "code": 503, "status": "UNAVAILABLE"}}),
    ],
)
def test_an_error_in_the_middle_of_a_stream_is_a_failure(provider, name, event):
    body = APIS[name]()
    begun = body[: body.index(b"\n\n", body.index(b"if ")) + 2]
    failed = failure(provider, name, begun + streams.sse([event], named=name in (RESPONSES, ANTHROPIC)))
    assert failed.code == "unavailable"
    assert "Overloaded" in failed.detail


@pytest.mark.parametrize("reason", ["error", "abort", "aborted", "insufficient_system_resource"])
def test_an_answer_that_the_server_gave_up_on_is_a_failure(provider, reason):
    assert failure(provider, CHAT, streams.chat(ending=reason)).code == "unavailable"


def test_a_stream_that_only_keeps_itself_alive_ends(provider, configure, monkeypatch):
    configure(STALL_SECONDS=0.3)
    monkeypatch.setattr(provider_calls, "MAX_SECONDS", 0.1)
    failed = failure(provider, CHAT, Answer(b": busy\n\n" * 300, gap=0.01))
    assert (failed.code, failed.detail) == ("timeout", "The provider had not finished after 0.1 seconds.")


def test_a_response_is_bounded_in_size(provider, monkeypatch):
    monkeypatch.setattr(transport, "MAX_RESPONSE_BYTES", 10_000)
    assert "more than 10000 bytes" in failure(provider, CHAT, streams.chat(TEXT * 100)).detail


@pytest.mark.parametrize("name", APIS)
def test_a_refusal_is_a_failure(provider, name):
    assert failure(provider, name, APIS[name](ending="refused")).code == "content"


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize("then", ["silent", "hang"])
def test_a_stall_is_a_timeout(provider, configure, name, then):
    configure(STALL_SECONDS=0.2)
    failed = failure(provider, name, Answer(APIS[name]()[:900], then=then))
    assert (failed.code, failed.detail) == ("timeout", "The provider sent nothing for 0.2 seconds.")


@pytest.mark.parametrize("name", APIS)
def test_the_timeout_option_holds(provider, name):
    assert failure(provider, name, Answer(then="silent"), options={"timeout": 0.1}).code == "timeout"


@pytest.mark.parametrize("name", APIS)
def test_a_server_that_is_down_is_unavailable(provider, name):
    assert failure(provider, name, b"", config={"BASE_URL": f"http://127.0.0.1:{free_port()}"}).code == "unavailable"


@pytest.mark.parametrize("name", [ANTHROPIC, GOOGLE, "deepseek:deepseek-v4-pro"])
def test_a_missing_key_is_named(provider, monkeypatch, name):
    for variable in ("ANTHROPIC", "GOOGLE", "GEMINI", "DEEPSEEK"):
        monkeypatch.delenv(f"{variable}_API_KEY", raising=False)
    failed = failure(provider, name, b"", config={"API_KEY": None})
    assert failed.code == "credentials"
    assert "_API_KEY" in failed.detail
    assert "Agent(" not in failed.detail


def test_a_key_from_the_environment_is_scrubbed_too(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-site")
    failed = failure(provider, CHAT, error(401, "sk-of-the-site is wrong"), config={"API_KEY": None})
    assert "[key] is wrong" in failed.detail


def test_a_key_with_a_line_break_fails_for_good_and_is_not_shown(provider):
    failed = failure(provider, CHAT, streams.chat(), config={"API_KEY": "sk-first\nsecond"})
    assert not failed.retryable
    assert "sk-first" not in failed.detail


def test_an_unknown_provider_is_rejected(provider):
    with pytest.raises(ModelFailure, match="nowhere") as caught:
        complete(provider.request("nowhere:model"))
    assert caught.value.code == "rejected"
