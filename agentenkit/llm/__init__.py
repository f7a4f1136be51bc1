"""Calls models. Importing this package is cheap: pydantic_ai and the providers' SDKs load on first use."""

import os

from agentenkit.llm.client import backoff, complete, real_models_blocked, takes, warm
from agentenkit.llm.meter import Meter
from agentenkit.llm.output_cap import output_cap
from agentenkit.llm.prices import context_tokens, cost_micros, most_micros, request_micros
from agentenkit.llm.validation import only_embeds, problem_with, problem_with_embedder

# Otherwise pydantic_ai asks the network for its newest version.
os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")
