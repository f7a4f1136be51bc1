import random
import subprocess
import sys

import pytest

from agentenkit import llm
from agentenkit.conf import ModelConfig
from agentenkit.llm import prices as price_list
from agentenkit.llm import validation
from agentenkit.llm.types import Request, Usage
from agentenkit.parts import Call, Text
from agentenkit.testing import FunctionModel
from tests.llm.provider import complete

USAGE = Usage(input_tokens=1000, output_tokens=100, cached_tokens=400)
unclean = FunctionModel(lambda request: ["a\x00b", Call("1", "f", '"\ud800"')])


def model(name, **keys):
    return ModelConfig.model_validate({"MODEL": name, **keys})


def test_importing_the_package_and_checking_a_common_model_load_no_sdk():
    code = """
import sys, django.conf
django.conf.settings.configure(USE_I18N=False)
from agentenkit import conf, llm
assert llm.problem_with(conf.ModelConfig.model_validate("openai:gpt-5")) is None
print(sorted({"pydantic_ai", "openai", "anthropic", "genai_prices", "aiohttp"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_a_local_model_is_found_by_its_path_and_its_text_is_cleaned():
    reply = complete(Request(model(f"python:{__name__}.unclean"), "", []))
    assert reply.parts == [Text("a\ufffdb"), Call("1", "f", '"\ufffd"')]


def test_warming_leaves_a_problem_for_the_call_to_report():
    assert llm.warm([model("nowhere:model"), model("python:no.such")]) is None


def test_own_prices_come_first_and_cached_tokens_have_theirs():
    prices = {"INPUT": 2, "OUTPUT": 10}
    assert llm.cost_micros(model("openai:gpt-4o-mini", PRICES=prices), USAGE) == 3000
    assert llm.cost_micros(model("ollama:any", PRICES={**prices, "CACHED_INPUT": "0.5"}), USAGE) == 2400


@pytest.mark.parametrize("name", ["openai:gpt-4o-mini", "openai-chat:gpt-4o-mini", "openai-responses:gpt-4o-mini"])
def test_a_known_model_has_its_listed_price_and_context(name):
    assert llm.cost_micros(model(name), USAGE) == 600 * 0.15 + 400 * 0.075 + 100 * 0.6
    assert llm.cost_micros(model(name), Usage(input_tokens=1)) == 1
    assert llm.context_tokens(model(name)) == 128_000
    assert llm.context_tokens(model(name, CONTEXT_TOKENS=9)) == 9


def test_writing_to_the_cache_has_its_listed_price():
    usage = Usage(input_tokens=1000, cache_write_tokens=1000)
    assert llm.cost_micros(model("anthropic:claude-sonnet-4-6"), usage) == 3750


@pytest.mark.parametrize("name", ["google:gemini-2.5-flash", "deepseek:deepseek-chat", "openrouter:openai/gpt-4o"])
def test_other_providers_are_priced(name):
    assert llm.cost_micros(model(name), USAGE) > 0


@pytest.mark.parametrize("name", ["openai:novel", "ollama:gpt-4o", "vllm:gpt-4o", "python:a.b", unclean])
def test_an_unknown_model_is_unpriced(name):
    assert llm.cost_micros(model(name), USAGE) is None
    assert llm.context_tokens(model(name)) is None


def test_listed_prices_are_not_taken_for_another_currency(configure):
    configure(CURRENCY="EUR")
    assert llm.cost_micros(model("openai:gpt-4o-mini"), USAGE) is None


@pytest.mark.parametrize("name", ["anthropic:any", "google:any", "together:any", f"python:{__name__}.unclean", unclean])
def test_a_usable_model_has_no_problem(name):
    assert llm.problem_with(model(name)) is None


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("opnai:gpt-5", "no provider “opnai”"),
        ("openai:", "names no model"),
        ("python:no.such", "cannot be imported"),
        ("python:nodots", "cannot be imported"),
        ("python:os.sep", "is not a model"),
        ("python:agentenkit.testing.ScriptedModel", "is not a model"),
    ],
)
def test_a_mistake_in_a_models_name_is_explained(name, message):
    assert message in llm.problem_with(model(name))[0]


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setattr(validation, "find_spec", lambda module: None)
    assert llm.problem_with(model("ollama:qwen3"))[1] == 'Run: pip install "agentenkit[openai]"'


@pytest.mark.parametrize("tier", ["default", "flex", "priority", "fast"])
def test_cached_rates_give_exactly_what_the_price_list_gives_for_every_model(tier):
    from genai_prices import Usage as Counts
    from genai_prices.data_snapshot import get_snapshot

    chance, compared = random.Random(tier), 0
    context = None if tier == "default" else {"service_tier": tier, "speed": tier}
    for name in [f"{provider.id}:{each.id}" for provider in get_snapshot().providers for each in provider.models]:
        found = price_list.listed(name)
        for size in (0, chance.randint(9, 9000), 200_000, 200_001, chance.randint(9, 2_000_000)) if found else ():
            cached, written, hourly, output, searches = size // 3, size // 4, size // 9, size % 977, size % 2
            usage = Usage(size, output, cached, written, 0, hourly, web_searches=searches, tier=tier)
            if (cost := price_list._listed_cost(name, usage)) is not None:
                counts = Counts(
                    input_tokens=size,
                    output_tokens=output,
                    cache_read_tokens=cached,
                    cache_write_tokens=written,
                    cache_write_1h_tokens=hourly or None,
                    web_searches=searches or None,
                )
                assert cost == found[1].calc_price(counts, found[0], price_context=context).total_price * 10**6, name
                compared += 1
    assert compared
