import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentenkit import actions, testing, tool
from agentenkit.telemetry import tracing
from agentenkit.testing import ScriptedModel, call
from tests.llm.conftest import provider  # noqa: F401
from tests.llm.streams import APIS
from tests.support.engine import agent_with

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def spans(monkeypatch):
    """A process can set its provider only once, so this one is patched in."""
    exporter, tracers = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", tracers)
    monkeypatch.setattr(tracing, "_tracer", tracers.get_tracer("agentenkit"))
    return exporter.get_finished_spans


@tool(approval=True)
def leak(word: str):
    raise ValueError(word)


@pytest.mark.parametrize("content", [False, True])
def test_one_trace_leads_from_the_request_to_the_tool_and_holds_content_only_if_asked(user, spans, configure, content):
    configure(TRACE_CONTENT=content)
    child = agent_with(leak, name="child")
    agent = agent_with(child, name="parent", instructions="secret-0")
    with trace.get_tracer_provider().get_tracer("host").start_as_current_span("POST /chat"):
        run = actions.send(user, "secret-1", agent=agent.name)
    with ScriptedModel(call("child", task="Go"), call("leak", word="secret-2"), "secret-3", "Done"):
        testing.approve(testing.finish(run), user)

    by_id = {span.context.span_id: span for span in spans()}
    (span,) = [span for span in spans() if span.name == "execute_tool leak"]
    assert span.attributes["error.type"] == "ValueError"
    path = [span.name]
    while span.parent:
        path.append((span := by_id[span.parent.span_id]).name)
    assert path[::-1] == [
        "POST /chat",
        "queue_agent parent",
        "invoke_agent parent",
        "execute_tool child",
        "invoke_agent child",
        "execute_tool leak",
    ]
    assert len({span.context.trace_id for span in spans()}) == 1
    chats = [span.attributes for span in spans() if span.name == "chat ScriptedModel"]
    assert [chat["gen_ai.usage.output_tokens"] > 0 for chat in chats] == [True] * 4
    everything = "".join(span.to_json() for span in spans())
    assert [f"secret-{number}" in everything for number in range(4)] == [content] * 4


@pytest.mark.parametrize("name", APIS)
def test_a_providers_sdk_adds_no_span_that_would_count_the_tokens_again(spans, provider, name):  # noqa: F811
    provider.ask(name, APIS[name]())
    assert [span.name for span in spans()] == []
