"""A call is stored at what it cost, or as unpriced."""

import json

import pytest

from agentenkit import Refused, actions, bus, llm, testing
from agentenkit.conf import ModelConfig
from agentenkit.llm.types import Usage
from agentenkit.models import Run, Step
from tests.llm import streams
from tests.llm.provider import KEY, Answer
from tests.llm.streams import ANTHROPIC, APIS, CHAT, RESPONSES
from tests.llm.test_fast import recording
from tests.support.engine import agent_with, counted, in_thread
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(transaction=True)

GPT_5_CHAT, ROUTER = "openai-chat:gpt-5", "openrouter:sample/one"
PRICES = {"INPUT": 2, "OUTPUT": 10, "CACHED_INPUT": 1}
BUDGET = [{"PER": "site", "COST": 100}]
# Of the 20 fresh, 10 cached and 20 output tokens that every sample stream reports, in millionths.
GPT_5_STANDARD, GPT_5_PRIORITY, GPT_5_FLEX, SONNET, OWN = 227, 453, 114, 363, 250


@pytest.fixture
def use(configure, provider):
    def use(name, body, *, site=None, then="end", headers=None, **keys):
        model = {"MODEL": name, "BASE_URL": provider.url, "API_KEY": KEY, **keys}
        configure(MODELS={"default": model}, RETRY_SECONDS=0.001, **(site or {}))
        provider.answer = Answer(body, then=then, headers=headers or {})

    return use


@pytest.fixture
def step_of(use, _both_ways):
    """The first step of a run that gets this answer."""

    def step_of(name, body, **keys):
        use(name, body, **keys)
        return testing.finish(agent_with().enqueue("Go")).steps.earliest("seq")

    return step_of


def with_field(body, before, count=-1, **fields):
    """Puts fields before the key `before`, wherever it is."""
    key = f'"{before}":'.encode()
    return body.replace(key, json.dumps(fields)[1:-1].encode() + b", " + key, count)


def served_at(tier, name=RESPONSES):
    return with_field(streams.responses() if name == RESPONSES else streams.chat(), "model", service_tier=tier)


def from_anthropic(**usage):
    return with_field(streams.anthropic(), "cache_read_input_tokens", **usage)


def searched(times):
    used = {"server_tool_use": {"web_search_requests": times, "web_fetch_requests": 0}, "output_tokens": 20}
    return streams.anthropic().replace(b'{"output_tokens": 20}', json.dumps(used).encode())


def figures(step):
    return step.input_tokens, step.cached_tokens, step.output_tokens, step.estimated


@pytest.mark.parametrize("name", [RESPONSES, GPT_5_CHAT])
@pytest.mark.parametrize(
    ("tier", "micros"),
    [("default", GPT_5_STANDARD), ("priority", GPT_5_PRIORITY), ("flex", GPT_5_FLEX), ("scale", None)],
)
def test_a_call_has_the_price_of_the_tier_that_served_it(step_of, name, tier, micros):
    assert step_of(name, served_at(tier, name), OPTIONS={"service_tier": "priority"}).cost_micros == micros


def test_a_tier_that_only_an_empty_event_names_counts(step_of):
    body = with_field(streams.chat(), "model", 1, service_tier="priority")
    assert step_of(GPT_5_CHAT, body).cost_micros == GPT_5_PRIORITY


def test_the_tier_that_was_asked_for_counts_where_the_provider_names_none(step_of):
    assert step_of(RESPONSES, streams.responses(), OPTIONS={"openai_service_tier": "flex"}).cost_micros == GPT_5_FLEX


def test_a_tier_that_the_provider_is_never_sent_changes_nothing(step_of):
    step = step_of(ANTHROPIC, streams.anthropic(), OPTIONS={"service_tier": "priority"}, site={"BUDGETS": BUDGET})
    assert step.cost_micros == SONNET


def test_gemini_s_tier_has_its_price(step_of):
    def cost(tier):
        return step_of("google:gemini-4-neon", streams.google(), headers={"x-gemini-service-tier": tier}).cost_micros

    assert cost("flex") < cost("standard") < cost("priority")


@pytest.mark.parametrize(
    ("usage", "micros"),
    [
        ({"service_tier": "standard", "inference_geo": "not_available"}, SONNET),
        ({"service_tier": "priority"}, None),
        ({"speed": "fast"}, None),
        ({"inference_geo": "us"}, None),
    ],
)
def test_what_anthropic_charges_more_for_is_unpriced_unless_it_is_listed(step_of, usage, micros):
    assert step_of(ANTHROPIC, from_anthropic(**usage)).cost_micros == micros


@pytest.mark.parametrize(
    ("prices", "micros"), [(None, SONNET + 20_000), (PRICES, None), (PRICES | {"WEB_SEARCHES": 5}, OWN + 10_000)]
)
def test_the_provider_s_searches_are_paid_for(step_of, prices, micros):
    assert step_of(ANTHROPIC, searched(2), PRICES=prices).cost_micros == micros


def test_a_search_with_no_listed_price_leaves_the_call_unpriced():
    assert llm.cost_micros(ModelConfig.model_validate("openai:o3-mini"), Usage(1, 1, web_searches=1)) is None


def test_another_tool_that_the_provider_charges_for_leaves_the_call_unpriced(step_of):
    item = {"type": "file_search_call", "id": "fs_1", "queries": ["a"], "status": "completed"}
    events = [{"type": f"response.output_item.{each}", "output_index": 0, "item": item} for each in ("added", "done")]
    end = b"event: response.completed"
    step = step_of(RESPONSES, streams.responses().replace(end, streams.sse(events, named=True) + end))
    assert (step.status, step.cost_micros) == ("done", None)


@pytest.mark.parametrize(
    ("stream", "name", "least"),
    [
        ("anthropic-web-search", "anthropic:claude-sonnet-4-0", 31772 * 3 + 644 * 15 + 20_000),
        ("openai-responses-web-search", RESPONSES, 1143 * 1.25 + 8320 * 0.125 + 582 * 10 + 10_000),
        ("google-web-search", "google:gemini-2.5-pro", 35_000),
    ],
)
def test_the_searches_of_real_streams_are_paid_for(step_of, stream, name, least):
    assert least <= step_of(name, recording(f"{stream}.1")).cost_micros < least * 1.25


@pytest.mark.parametrize(
    ("name", "keys", "micros"),
    [
        (ROUTER, {}, 12_300),
        ("openrouter:openai/gpt-4o", {}, 12_300),
        (ROUTER, {"site": {"CURRENCY": "EUR"}}, None),
        (ROUTER, {"PRICES": PRICES}, OWN),
    ],
)
def test_a_cost_that_the_provider_reports_is_used(step_of, name, keys, micros):
    assert step_of(name, with_field(streams.chat(), "prompt_tokens", cost=0.0123), **keys).cost_micros == micros


@pytest.mark.parametrize(
    ("asked", "served", "micros"),
    [("auto", "default", OWN), ("priority", "priority", OWN), ("auto", "priority", None), ("flex", "default", None)],
)
def test_own_prices_are_those_of_the_tier_that_the_model_s_options_name(step_of, asked, served, micros):
    keys = {"PRICES": PRICES, "OPTIONS": {"service_tier": asked}, "site": {"CURRENCY": "EUR", "BUDGETS": BUDGET}}
    assert step_of(RESPONSES, served_at(served), **keys).cost_micros == micros


@pytest.mark.parametrize(
    ("name", "more", "micros"),
    [
        (ANTHROPIC, {}, 600 * 2.5 + 400 * 4),
        ("anthropic:unlisted", {}, 600 * 2.5 + 400 * 4),
        (CHAT, {}, 1000 * 2),
        ("vllm:unlisted", {}, None),
        ("vllm:unlisted", {"CACHE_WRITE": 3, "CACHE_WRITE_1H": 5}, 600 * 3 + 400 * 5),
    ],
)
def test_writing_to_the_cache_costs_more_with_own_prices_too(name, more, micros):
    model = ModelConfig.model_validate({"MODEL": name, "PRICES": PRICES | more})
    assert llm.cost_micros(model, Usage(1000, cache_write_tokens=1000, cache_write_1h_tokens=400)) == micros


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize("text", [streams.TEXT * 20, [""]])
def test_a_refusal_costs_what_it_reported(step_of, name, text):
    step = step_of(name, APIS[name](text, ending="refused"), PRICES=PRICES, site={"BUDGETS": BUDGET})
    assert (step.status, step.cost_micros, *figures(step)) == ("failed", OWN, 30, 10, 20, False)
    assert (counted(), step.run.thread.cost_micros) == (OWN, OWN)


def test_usage_that_comes_with_an_error_counts(step_of):
    usage = {"prompt_tokens": 43, "completion_tokens": 10, "total_tokens": 53, "cost": 0.5}
    error = {"error": {"code": 400, "message": "Token limit reached"}, "usage": usage}
    first = streams.chat().split(b"\n\n")[1] + b"\n\n"
    step = step_of(ROUTER, first + with_field(first, "choices", **error))
    assert (step.status, step.cost_micros, *figures(step)) == ("failed", 500_000, 43, 0, 10, False)


def until(body, marker=b"END"):
    return body[: body.rindex(b"\n\n", 0, body.index(marker)) + 2]


def test_a_cut_call_keeps_the_input_that_it_reported(step_of):
    step = step_of(ANTHROPIC, until(streams.anthropic(["four" * 50, "END"])))
    assert (step.status, step.cost_micros, *figures(step)) == ("failed", 20 * 3 + 3 + 50 * 15, 30, 10, 50, True)


def test_a_stopped_call_keeps_the_input_that_it_reported(use, user):
    use(ANTHROPIC, until(streams.anthropic(["four" * 50, "END"])), then="hang")
    run = actions.send(user, "Go", agent=agent_with().name)
    working = in_thread(testing.finish, Run.objects.get(pk=run.pk))
    eventually(lambda: any(stream.text for stream in list(bus.publisher().streams)))
    run.stop()
    assert figures(working.result(30).steps.get()) == (30, 10, 50, True)


@pytest.mark.parametrize("name", [CHAT, RESPONSES])
def test_a_call_that_is_cut_in_a_tool_s_arguments_is_not_free(step_of, name):
    step = step_of(name, until(APIS[name]((), (), ["four" * 500, "END"])))
    assert (step.status, step.estimated) == ("failed", True)
    assert 500 <= step.output_tokens < 510


def test_a_call_that_is_cut_while_the_model_thinks_in_silence_is_not_free(step_of):
    step = step_of(RESPONSES, until(streams.responses(), b"output_item"))
    assert (step.status, step.estimated, step.cost_micros > 0) == ("failed", True, True)


def test_a_request_that_the_provider_turns_away_is_free(use, provider):
    use(RESPONSES, b"")
    provider.answer = Answer(b"{}", status=429)
    testing.finish(agent_with().enqueue("Go"))
    assert set(Step.objects.values_list("input_tokens", "cost_micros")) == {(0, 0)}


def reserved(step):
    (micros,) = step.reservation.values()
    return micros


def test_a_budget_reserves_at_the_dearer_tier(step_of):
    def held(tier):
        return reserved(step_of(RESPONSES, served_at(tier), OPTIONS={"service_tier": tier}, site={"BUDGETS": BUDGET}))

    assert held("priority") == pytest.approx(2 * held("default"), abs=2)
    assert held("flex") == held("default")


def test_a_budget_reserves_for_the_dearer_cache(step_of):
    def held(cache):
        return reserved(step_of(ANTHROPIC, streams.anthropic(), OPTIONS={"cache": cache}, site={"BUDGETS": BUDGET}))

    assert held("1h") > held(True)


def test_a_budget_refuses_a_tier_with_no_known_price(use, user):
    use(RESPONSES, b"", OPTIONS={"openai_service_tier": "scale"}, site={"BUDGETS": BUDGET})
    with pytest.raises(Refused, match="no known price"):
        actions.send(user, "Go", agent=agent_with().name)


def test_a_call_that_turns_out_unpriced_keeps_what_it_reserved(step_of):
    step = step_of(RESPONSES, served_at("scale"), site={"BUDGETS": BUDGET})
    assert (step.cost_micros, counted()) == (None, reserved(step))
