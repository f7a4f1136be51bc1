"""Models that play a script in place of a provider."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from decimal import Decimal
from typing import Any, Self

from django.conf import settings

from agentenkit import llm, signals
from agentenkit.conf import ModelConfig, config
from agentenkit.embeddings import embedder
from agentenkit.errors import RunFailed
from agentenkit.llm import local
from agentenkit.llm.types import Listener, ModelFailure, Reply, Request, Usage
from agentenkit.models import Run
from agentenkit.testing.commits import sending_signals
from agentenkit.testing.runs import run_held
from agentenkit.testing.steps import Step, play


class FunctionModel:
    """Answers every request with the step that `answer` returns. In a `with` block it replaces every model."""

    def __init__(self, answer: Callable[[Request], Step]) -> None:
        self._answer = answer
        self._installed = ExitStack()

    async def complete(self, request: Request, listener: Listener) -> Reply:
        return await play(self._answer, request, listener)

    def __enter__(self) -> Self:
        # Imported here, since a site may serve a FunctionModel and these are slow to load.
        from unittest.mock import patch

        from django.test import override_settings

        current = getattr(settings, "AGENTENKIT", {})
        models = {
            # Prices and limits stay, so that budgets behave as they do in production.
            alias: {**(model if isinstance(model, dict) else {}), "MODEL": self, "FALLBACKS": [], **_prices(alias)}
            for alias, model in {"default": {}, **current.get("MODELS", {})}.items()
        }
        # The name of a provider's model does not tell whether it embeds, so embedders are given the originals.
        originals = {alias: embedder.model_of(alias) for alias in config().models}

        def embedding_model(alias: str) -> ModelConfig:
            model = config().models[alias]
            return originals.get(alias, model) if isinstance(model.model, FunctionModel) else model

        self._installed.enter_context(patch.object(embedder, "model_of", embedding_model))
        self._installed.enter_context(override_settings(AGENTENKIT={**current, "MODELS": models}))
        self._installed.enter_context(sending_signals())
        complete = llm.complete

        # Also replace a model that `get_model` returns as a dict, which the settings do not cover.
        async def complete_here(request: Request, *args: Any) -> Reply:
            if not local.is_local(request.model):
                request = replace(request, model=request.model.model_copy(update={"model": self}))
            return await complete(request, *args)

        self._installed.enter_context(patch.object(llm, "complete", complete_here))
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._installed.close()


def _prices(alias: str) -> dict[str, Any]:
    """The listed prices of the model that is replaced, since they are looked up by its name. With no model, zero."""
    model, tokens = config().models.get(alias), 100_000
    if model is None:
        return {"PRICES": {"INPUT": 0, "OUTPUT": 0}}
    if model.prices:
        return {"PRICES": model.prices}
    usages = {"INPUT": Usage(input_tokens=tokens), "OUTPUT": Usage(output_tokens=tokens)}
    costs = {name: llm.cost_micros(model, usage) for name, usage in usages.items()}
    prices = {name: Decimal(micros) / tokens for name, micros in costs.items() if micros is not None}
    return {"PRICES": prices} if len(prices) == len(usages) else {}


class ScriptedModel(FunctionModel):
    """Answers each request with its next step. Leaving its `with` block checks that the script was followed."""

    def __init__(self, *steps: Step) -> None:
        super().__init__(self._next_step)
        self.requests: list[Request] = []
        self._unused = deque(steps)
        self._expected = len(steps)
        self._failed_assertions: list[AssertionError] = []
        self._causes: list[str] = []

    def __enter__(self) -> Self:
        super().__enter__()
        for signal, receiver in [(signals.run_ended, self._note_failure), (run_held, self._note_hold)]:
            signal.connect(receiver)
            self._installed.callback(signal.disconnect, receiver)
        return self

    def _note_failure(self, run: Run, **kwargs: object) -> None:
        if run.status == Run.Status.FAILED:
            cause = f"A run of {run.agent} failed with {run.error_code}: {run.error}\n{run.error_detail}"
            self._causes.append(cause.strip())

    def _note_hold(self, run: Run, **kwargs: object) -> None:
        self._causes.append(f"A run of {run.agent} was held: {run.get_hold_display()}.")

    async def complete(self, request: Request, listener: Listener) -> Reply:
        try:
            return await super().complete(request, listener)
        except AssertionError as error:
            # The engine would turn it into a failed run, which the test might not look at.
            self._failed_assertions.append(error)
            raise ModelFailure("rejected", f"A step's assertion failed: {error}") from error

    def _next_step(self, request: Request) -> Step:
        # A copy, since the engine goes on adding to its turns.
        self.requests.append(replace(request, turns=[replace(turn, parts=list(turn.parts)) for turn in request.turns]))
        return self._unused.popleft() if self._unused else ModelFailure("rejected", self._mismatch())

    def _mismatch(self) -> str:
        return f"The script has {self._expected} step(s), and the model was called {len(self.requests)} time(s)."

    def assert_finished(self) -> None:
        if self._failed_assertions:
            raise self._failed_assertions[0]
        if len(self.requests) != self._expected:
            # A run that failed or was held explains why steps are unused. Too many calls are the script's fault.
            causes = self._causes if len(self.requests) < self._expected else []
            raise AssertionError("\n".join([*causes, self._mismatch()]))

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        super().__exit__(kind, error, trace)
        # `Agent.run` raises a message meant for users, which does not say that the script was at fault.
        broken = self._failed_assertions or len(self.requests) > self._expected
        if error is None or (broken and isinstance(error, RunFailed)):
            self.assert_finished()


@contextmanager
def block_real_models() -> Iterator[None]:
    """Refuse every call to a provider, and fail on leaving if there was one."""
    with llm.real_models_blocked() as asked_for, sending_signals():
        try:
            yield
        except RunFailed:
            if not asked_for:
                raise
    if asked_for:
        raise AssertionError(f"Real models were called: {', '.join(asked_for)}.")
