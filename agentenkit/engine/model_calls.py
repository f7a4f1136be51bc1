"""Calls a model with budgets, retries and fallbacks. Each attempt is stored as a step."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit import bus, llm
from agentenkit.conf import ModelConfig, config
from agentenkit.db import retry_on_db_error
from agentenkit.definitions.agents import Agent
from agentenkit.engine import fault_points, left_out, outages, search_limits, spans
from agentenkit.engine.exceptions import Failure, Held, Interrupted, ModelGaveUp
from agentenkit.engine.execution import Execution
from agentenkit.engine.history import size_of
from agentenkit.engine.lease_renewer import draining, lease_renewer
from agentenkit.engine.stream_buffer import Stream
from agentenkit.errors import Refused
from agentenkit.llm import backoff, malformed_calls
from agentenkit.llm.types import ModelFailure, Reply, Request, Usage
from agentenkit.models import Event, Run, Step
from agentenkit.parts import Call
from agentenkit.transitions import budgets, steps
from agentenkit.transitions.change import Change
from agentenkit.transitions.holds import Hold
from agentenkit.transitions.steps import StepUsage
from agentenkit.utils import background, values

logger = logging.getLogger(__name__)

ATTEMPTS = 3
# If Retry-After is longer than this many seconds, use the next fallback instead of waiting.
MAX_RETRY_AFTER = 120
MAX_BUDGET_WAIT = 3600
# Tokens that a provider adds to a request that has tools.
TOOLS_PREAMBLE = 600
SEARCH_PREAMBLE = 5000


@dataclass
class ModelCall:
    """A reply whose step is still running. The caller ends the step in the commit that stores the result."""

    step: Step
    reply: Reply
    usage: StepUsage
    stream: Stream
    model: ModelConfig

    def end(self, change: Change, status: Step.Status = Step.Status.DONE, **fields: Any) -> None:
        steps.end(change, self.step, status, self.usage, **fields)

    def fail(self, execution: Execution, error: str) -> None:
        execution.commit(partial(self.end, status=Step.Status.FAILED, error=error))


def call_model(
    execution: Execution,
    kind: Step.Kind,
    request: Request,
    fallbacks: list[ModelConfig],
    *,
    shown: bool = False,
    compacted: bool = False,
) -> ModelCall:
    """`compacted` means that no summary can shorten the request, so only leaving out files can make it fit."""
    numbers, run = count(1), execution.run
    waits = Run.Hold.OUTAGE in execution.lease.holds and config().background_retry_seconds
    # Those of the models that the run could wait for.
    gates: list[outages.Gate] = []
    for model in [request.model, *fallbacks]:
        gate = retry_on_db_error(outages.Gate.enter, run, model) if waits else None
        if gate and not gate.is_open:
            gates.append(gate)
            continue
        llm.warm([model])
        sent = request
        for attempt in range(1, ATTEMPTS + 1):
            try:
                model_call = left_out.send(
                    execution,
                    replace(sent, model=model),
                    lambda each, streams: _attempt(execution, kind, each, next(numbers), streams),
                    shown=shown,
                    compacted=compacted,
                    last_try=attempt == ATTEMPTS and model is [request.model, *fallbacks][-1],
                )
            except ModelFailure as error:
                failure = error
            else:
                if gate:
                    retry_on_db_error(gate.succeeded)
                return model_call
            logger.warning("Attempt %s at %s failed: %s", attempt, model.name, failure.detail)
            if failure.code == "malformed_call":
                sent = malformed_calls.with_report(request, failure)
                continue
            worth_waiting = gate.retries_at_once(failure) if gate else (failure.retry_after or 0) <= MAX_RETRY_AFTER
            if not (failure.retryable and worth_waiting and attempt < ATTEMPTS):
                break
            execution.sleep(max(failure.retry_after or 0, backoff(attempt)))
        if gate and failure.retryable:
            retry_on_db_error(gate.failed, failure)
            gates.append(gate)
        elif not (failure.retryable or failure.code in ("quota", "malformed_call")):
            # A fallback that cannot take the request is no reason to stop waiting for the model before it.
            if failure.code == "context_length" or not gates:
                raise ModelGaveUp(failure)
            break
    raise outages.hold_or_give_up(run, gates) if gates else ModelGaveUp(failure)


def _attempt(execution: Execution, kind: Step.Kind, request: Request, number: int, shown: bool) -> ModelCall:
    had_cap = {**request.model.options, **request.options}.get("max_tokens")
    step = _begin(execution, kind, request, number, shown)
    stream, meter = Stream(step, shown=shown), llm.Meter()
    try:
        with spans.model_span(execution.run, request) as span:
            reply = _stream(execution, request, stream, meter)
            spans.describe_reply(span, reply)
    except ModelFailure as failure:
        # A lost stream may be billed even without output, since the model may have been reasoning.
        charged = meter.usage or meter.output or (meter.accepted and failure.code in ("cut", "timeout"))
        usage = _step_usage(step, request, meter.usage, meter.output) if charged else StepUsage()
        error = values.clean_text(f"{failure.code}: {failure.detail}")
        execution.commit(lambda change: steps.end(change, step, Step.Status.FAILED, usage, error=error))
        raise
    except Interrupted:
        usage = _step_usage(step, request, meter.usage, meter.output)
        execution.commit(partial(_end_interrupted, execution, stream, usage))
        raise
    fault_points.point("model_answered", execution.run)
    texts = (part.arguments if isinstance(part, Call) else part.text for part in reply.parts)
    output = meter.output if meter.cut_off else "".join(texts)
    made = ModelCall(step, reply, _step_usage(step, request, reply.usage or meter.usage, output), stream, request.model)
    if (
        reply.truncated
        and not had_cap
        and budgets.only_as_trial(execution.lease.thread, execution.run, _agents(execution))
    ):
        # Production would have let it go on, so this says nothing about the agent.
        error = _("The answer is longer than the %s tokens that a trial reserves. Give the model a higher max_tokens.")
        error %= request.options["max_tokens"]
        made.fail(execution, error)
        raise Failure("cost_limit", error)
    return made


def _agents(execution: Execution) -> list[type[Agent]]:
    return [type(agent) for agent, _ctx in execution.lineage()]


def _begin(execution: Execution, kind: Step.Kind, request: Request, number: int, shown: bool) -> Step:
    tools = [[tool.name, tool.description, tool.schema] for tool in request.tools]
    extras = [request.instructions, request.date, request.output_schema, *tools]
    size = size_of(request.turns) + len(values.dumps(extras).encode(errors="replace"))
    model, tokens = request.model, steps.tokens_in(size)
    step = Step(
        run=execution.run,
        kind=kind,
        agent=execution.agents[-1].name,
        model=model.name[:200],
        attempt=number,
        request=_request_summary(execution, request),
        input_tokens=tokens,
        cost_micros=llm.request_micros(request, Usage(input_tokens=tokens)),
        output_price=(llm.request_micros(request, Usage(output_tokens=1000)) or 0) / 1000,
        estimated=True,
    )
    if kind == Step.Kind.ANSWER and model.web_search:
        request.max_searches = model.web_search.max_uses
    max_tokens, max_micros = 0, None
    if limits := budgets.limits(execution.lease.thread, execution.run, _agents(execution)):
        cap = llm.output_cap(model, request.options)
        request.options = request.options | {"max_tokens": cap}
        # Reserve for the worst case: one token for each byte.
        size += TOOLS_PREAMBLE if request.tools else 0
        size += SEARCH_PREAMBLE if request.max_searches else 0
        request.max_searches = search_limits.affordable_searches(request, limits, size, cap)
        max_tokens, max_micros = search_limits.most_used(request, size, cap)

    def begin(change: Change) -> None:
        execution.check()
        step.reservation = budgets.reserve(change, limits, max_tokens, max_micros)
        steps.begin(change, step, streams=shown)

    try:
        while not _commit_within_cost_limit(execution, begin, partial(budgets.check, limits, max_tokens, max_micros)):
            execution.sleep(backoff(0))
    except Refused as refusal:
        if refusal.reason != "billing" or Run.Hold.BUDGET not in execution.lease.holds:
            raise
        # Look again before the renewal too: running calls give back what they do not use, and a budget may be raised.
        age = (timezone.now() - (execution.run.started_at or timezone.now())).total_seconds()
        seconds = min(max(age, backoff(3)), MAX_BUDGET_WAIT, budgets.seconds_to_renewal(limits, max_tokens, max_micros))
        raise Held(Hold(Run.Hold.BUDGET, seconds)) from None
    fault_points.point("model_started", execution.run)
    return step


def _commit_within_cost_limit(execution: Execution, begin: Callable[[Change], None], check: Callable[[], None]) -> bool:
    """False if it is worth another try: a trial's other calls give back most of what they have reserved."""
    try:
        execution.commit(begin)
    except Refused as refusal:
        if refusal.reason != "cost_limit":
            raise
        account = execution.run.account.removeprefix("address:")
        others = Run.objects.filter(account__in=[account, f"address:{account}"], status=Run.Status.RUNNING)
        if not retry_on_db_error(others.filter(steps__status=Step.Status.RUNNING).exists):
            retry_on_db_error(check)
        return False
    return True


def _request_summary(execution: Execution, request: Request) -> dict[str, Any]:
    # The model's OPTIONS are not stored, since they may contain a tenant's secrets.
    setup = {"instructions": request.instructions, "tools": [tool.name for tool in request.tools]}
    changed = {} if setup == execution.last_sent else setup
    execution.last_sent = setup
    return dict(values.clean_json({"turns": len(request.turns), "options": request.options} | changed))


def _stream(execution: Execution, request: Request, stream: Stream, meter: llm.Meter) -> Reply:
    future = background.submit(llm.complete(request, stream.append, meter))
    future.add_done_callback(lambda _future: execution.lease.wakeup.set())
    if stream.shown and not execution.single_threaded:
        lease_renewer().streams.add(stream)
    bus.publisher().streams.add(stream)
    deadline = math.inf
    try:
        while not future.done():
            if execution.draining:
                deadline = min(deadline, time.monotonic() + draining.grace)
            if execution.lease.interrupted or time.monotonic() >= deadline:
                raise Interrupted
            execution.wait(None)
        return future.result()
    finally:
        future.cancel()
        stream.close()
        lease_renewer().streams.discard(stream)
        bus.publisher().streams.discard(stream)


def context_to_store(execution: Execution) -> dict[str, str]:
    """For the transition that stores an answer. A redaction while the model answered also covers what it was told."""
    if execution.lease.stale and execution.sent_context:
        since = max((message.seq for message in execution.history.messages), default=0)
        events = Event.objects.filter(thread=execution.run.thread_id, type=Event.Type.HISTORY_CHANGED, seq__gt=since)
        if events.filter(data__has_key="removed").exists():
            return {}
    return execution.sent_context


def _end_interrupted(execution: Execution, stream: Stream, usage: StepUsage, change: Change) -> None:
    if execution.run.stop_requested and stream.shown:
        steps.stop(change, stream.step, stream.reasoning, stream.text, usage, context=context_to_store(execution))
    else:
        status = Step.Status.STOPPED if execution.run.stop_requested else Step.Status.ABANDONED
        steps.end(change, stream.step, status, usage)


def _step_usage(step: Step, request: Request, usage: Usage | None, output: str) -> StepUsage:
    """If the provider did not report usage, estimate it from `output`."""
    if usage is None:
        return steps.estimate(step, output)
    if usage.partial:
        tokens = max(usage.output_tokens, steps.estimate(step, output).output_tokens)
        usage = replace(
            usage, input_tokens=usage.input_tokens or step.input_tokens, output_tokens=tokens, cost_usd=None
        )
    tokens_used = (usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.reasoning_tokens)
    return StepUsage(*tokens_used, llm.request_micros(request, usage), estimated=usage.partial)
