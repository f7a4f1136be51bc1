"""OpenTelemetry spans, by the GenAI conventions. They cost nothing until the host sets a tracer provider."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agentenkit.conf import config
from agentenkit.utils import values

PRODUCER = SpanKind.PRODUCER

_tracer = trace.get_tracer("agentenkit")
_propagator = TraceContextTextMapPropagator()


@contextmanager
def span(
    operation: str, name: str, attributes: Mapping[str, Any], *, kind: SpanKind = SpanKind.INTERNAL, parent: str = ""
) -> Iterator[Span]:
    """`attributes` go under "gen_ai.". `parent` is a stored `traceparent`; without one the current span is."""
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        yield trace.INVALID_SPAN
        return
    named = {f"gen_ai.{key}": value for key, value in {"operation.name": operation, **attributes}.items()}
    context = _propagator.extract({"traceparent": parent}) if parent else None
    # An exception's text may hold content, so only its kind is recorded.
    with _tracer.start_as_current_span(
        f"{operation} {name}", context, kind, named, record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield current
        except Exception as error:
            fail(current, getattr(error, "code", None) or type(error).__name__)
            raise


def fail(current: Span, error_type: str) -> None:
    current.set_attribute("error.type", str(error_type))
    current.set_status(StatusCode.ERROR)


def traceparent() -> str:
    """The current span, in a form that a run can keep through queues, waits and crashes."""
    carrier: dict[str, str] = {}
    _propagator.inject(carrier)
    return carrier.get("traceparent", "")


def takes_content(current: Span) -> bool:
    return current.is_recording() and config().trace_content


def add_content(current: Span, key: str, value: Any) -> None:
    if takes_content(current):
        current.set_attribute(f"gen_ai.{key}", values.dumps(value))
