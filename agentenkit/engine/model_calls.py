"""One model call: its budget, its attempts and fallbacks, and a step for each attempt."""

import logging
import random
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agentenkit import bus, llm
from agentenkit.conf import ModelConfig, config
from agentenkit.engine import fault_points, spans
from agentenkit.engine.exceptions import Interrupted, ModelGaveUp
from agentenkit.engine.execution import Execution
from agentenkit.engine.history import size_of
from agentenkit.engine.lease_renewer import draining, lease_renewer
from agentenkit.engine.stream_buffer import Stream
from agentenkit.llm.types import ModelFailure, Reply, Request, Usage
from agentenkit.models import Step
from agentenkit.parts import Call, Reasoning, Text
from agentenkit.transitions import budgets, steps
from agentenkit.transitions.change import Change
from agentenkit.transitions.steps import StepUsage
from agentenkit.utils import background, values

logger = logging.getLogger(__name__)

ATTEMPTS = 3
# A provider that asks for a longer wait is passed over for the next.
MAX_RETRY_AFTER = 120
# What a provider adds to a request for tools, in tokens.
TOOLS_PREAMBLE = 600


@dataclass
class ModelCall:
    """A reply whose step is still open, for the caller to end with whatever follows from it."""

    step: Step
    reply: Reply
    spent: StepUsage
    stream: Stream
    model: ModelConfig

    def end(self, change: Change, status: Step.Status = Step.Status.DONE, **fields: Any) -> None:
        steps.end(change, self.step, status, self.spent, **fields)


def call_model(
    execution: Execution, kind: Step.Kind, request: Request, fallbacks: list[ModelConfig], *, shown: bool = False
) -> ModelCall:
    number = 0
    for model in [request.model, *fallbacks]:
        llm.warm([model])
        for attempt in range(1, ATTEMPTS + 1):
            number += 1
            try:
                return _attempt(execution, kind, replace(request, model=model), number, shown)
            except ModelFailure as error:
                failure = error
            logger.warning("Attempt %s at %s failed: %s", attempt, model.name, failure.detail)
            if not (failure.retryable or failure.code == "quota"):
                raise ModelGaveUp(failure)
            if not failure.retryable or attempt == ATTEMPTS or (failure.retry_after or 0) > MAX_RETRY_AFTER:
                break
            execution.sleep(max(failure.retry_after or 0, backoff(attempt)))
    raise ModelGaveUp(failure)


def backoff(attempt: int) -> float:
    """Spread out, so that runs which failed together do not come back together."""
    return float(config().retry_seconds * 2 ** (attempt - 1) * random.uniform(1, 1.5))  # noqa: S311


def request_size(request: Request) -> int:
    beside = [request.instructions, request.output_schema, *([t.name, t.description, t.schema] for t in request.tools)]
    return size_of(request.turns) + len(values.dumps(beside).encode(errors="replace"))


def _attempt(execution: Execution, kind: Step.Kind, request: Request, number: int, shown: bool) -> ModelCall:
    step = _begin(execution, kind, request, number, shown)
    stream, meter = Stream(step, shown=shown), llm.Meter()
    try:
        with spans.model_span(execution.run, request) as span:
            reply = _stream(execution, request, stream, meter)
            spans.describe_reply(span, reply)
    except ModelFailure as failure:
        usage, output = meter.usage, meter.output
        # A model may have been thinking in silence when its stream was lost.
        charged = usage or output or (meter.accepted and failure.code in ("cut", "timeout"))
        spent = _spent(step, request, usage, output) if charged else StepUsage()
        error = values.clean_text(f"{failure.code}: {failure.detail}")
        execution.commit(lambda change: steps.end(change, step, Step.Status.FAILED, spent, error=error))
        raise
    except Interrupted:
        execution.commit(partial(_break_off, execution, stream, _spent(step, request, meter.usage, meter.output)))
        raise
    fault_points.point("model_answered", execution.run)
    output = meter.output if meter.cut_off else "".join(map(_text_in, reply.parts))
    return ModelCall(step, reply, _spent(step, request, reply.usage or meter.usage, output), stream, request.model)


def _begin(execution: Execution, kind: Step.Kind, request: Request, number: int, shown: bool) -> Step:
    model, size = request.model, request_size(request)
    tokens = steps.tokens_in(size)
    step = Step(
        run=execution.run,
        kind=kind,
        agent=execution.agents[-1].name,
        model=model.name[:200],
        attempt=number,
        request=_record_of(execution, request),
        input_tokens=tokens,
        cost_micros=llm.request_micros(request, Usage(input_tokens=tokens)),
        output_price=(llm.request_micros(request, Usage(output_tokens=1000)) or 0) / 1000,
        estimated=True,
    )
    most_tokens, most_micros = 0, None
    if limits := budgets.limits(
        execution.lease.thread, execution.run, [type(agent) for agent, _ctx in execution.lineage()]
    ):
        cap = {**model.options, **request.options}.get("max_tokens") or config().budgeted_output_tokens
        request.options = request.options | {"max_tokens": cap}
        # The dearest case: a token for each byte.
        size += TOOLS_PREAMBLE if request.tools else 0
        most_tokens, most_micros = size + cap, llm.most_micros(request, size, cap)

    def begin(change: Change) -> None:
        execution.check()
        step.reservation = budgets.reserve(change, limits, most_tokens, most_micros)
        steps.begin(change, step, streams=shown)

    execution.commit(begin)
    fault_points.point("model_started", execution.run)
    return step


def _record_of(execution: Execution, request: Request) -> dict[str, Any]:
    # A model's own OPTIONS stay out, since they may hold a tenant's secrets.
    steady = {"instructions": request.instructions, "tools": [tool.name for tool in request.tools]}
    record = {"turns": len(request.turns), "options": request.options} | (
        {} if steady == execution.last_sent else steady
    )
    execution.last_sent = steady
    cleaned: dict[str, Any] = values.clean_json(record)
    return cleaned


def _stream(execution: Execution, request: Request, stream: Stream, meter: llm.Meter) -> Reply:
    future = background.submit(llm.complete(request, stream.append, meter))
    future.add_done_callback(lambda _future: execution.lease.attention.set())
    if stream.shown and not execution.single_threaded:
        lease_renewer().streams.add(stream)
    bus.publisher().streams.add(stream)
    deadline = None
    try:
        while not future.done():
            if execution.draining and deadline is None:
                deadline = time.monotonic() + draining.grace
            if execution.lease.interrupted or (deadline is not None and time.monotonic() >= deadline):
                raise Interrupted
            execution.wait(None)
        return future.result()
    finally:
        future.cancel()
        stream.close()
        lease_renewer().streams.discard(stream)
        bus.publisher().streams.discard(stream)


def _break_off(execution: Execution, stream: Stream, spent: StepUsage, change: Change) -> None:
    if execution.run.stop_requested and stream.shown:
        steps.stop(change, stream.step, stream.reasoning, stream.text, spent)
    else:
        status = Step.Status.STOPPED if execution.run.stop_requested else Step.Status.ABANDONED
        steps.end(change, stream.step, status, spent)


def _spent(step: Step, request: Request, usage: Usage | None, output: str) -> StepUsage:
    """What the provider did not report is estimated from the `output`."""
    if usage is None:
        return steps.estimate(step, output)
    if usage.partial:
        tokens = max(usage.output_tokens, steps.estimate(step, output).output_tokens)
        usage = replace(usage, output_tokens=tokens, cost_usd=None)
    tokens_used = (usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.reasoning_tokens)
    return StepUsage(*tokens_used, llm.request_micros(request, usage), estimated=usage.partial)


def _text_in(part: Text | Reasoning | Call) -> str:
    return part.arguments if isinstance(part, Call) else part.text
