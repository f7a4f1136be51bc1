"""The `AGENTENKIT` setting, validated once and read as `config().max_prompt_chars`."""

from decimal import Decimal
from functools import cache, partial
from typing import Any, Literal, Self

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

KIB = 1024
MIB = 1024 * KIB


class Section(BaseModel):
    model_config = ConfigDict(alias_generator=str.upper, extra="forbid", frozen=True, hide_input_in_errors=True)


class Prices(Section):
    """Per million tokens, in `CURRENCY`."""

    input: Decimal = Field(ge=0)
    # An embedding model has none.
    output: Decimal | None = Field(default=None, ge=0)
    cached_input: Decimal | None = Field(default=None, ge=0)
    cache_write: Decimal | None = Field(default=None, ge=0)
    cache_write_1h: Decimal | None = Field(default=None, ge=0)
    # Per thousand.
    web_searches: Decimal | None = Field(default=None, ge=0)


class WebSearch(Section):
    # In one model call.
    max_uses: PositiveInt = 5
    allowed_domains: list[str] = []
    blocked_domains: list[str] = []


class ModelConfig(Section):
    # "provider:name", "python:dotted.path" to a local model or an embedding function, or one of those itself.
    model: Any
    base_url: str | None = None
    api_key: SecretStr | None = None
    options: dict[str, Any] = {}
    prices: Prices | None = None
    context_tokens: PositiveInt | None = None
    fallbacks: list[Any] = []
    # Whether the server may be asked to fetch users' URLs. None: only a hosted provider at its own address.
    fetches_urls: bool | None = None
    web_search: WebSearch | None = None

    @field_validator("web_search", mode="before")
    @classmethod
    def _from_switch(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, bool) else value

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"MODEL": value}

    @model_validator(mode="after")
    def _names_a_model(self) -> Self:
        is_object = hasattr(self.model, "complete") or callable(self.model)
        if not (":" in self.model if isinstance(self.model, str) else is_object):
            raise ValueError('MODEL must look like "provider:name"')
        return self

    @property
    def name(self) -> str:
        if isinstance(self.model, str):
            return self.model
        return f"python:{type(self.model).__name__ if hasattr(self.model, 'complete') else dotted_path(self.model)}"


def dotted_path(value: Any) -> str:
    """Of a function or class, or else of the value's class."""
    if isinstance(value, partial):
        return dotted_path(value.func)
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}.{named.__qualname__}"


class Budget(Section):
    per: Literal["run", "user", "scope", "agent", "site"]
    period: Literal["day", "month"] = "day"
    tokens: NonNegativeInt | None = None
    cost: Decimal | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.tokens is None and self.cost is None:
            raise ValueError("a budget needs TOKENS or COST")
        return self


class Config(Section):
    models: dict[str, ModelConfig] = {}
    policy: str = "agentenkit.Policy"
    authenticate: str | None = None
    # Other sites whose pages may call the JSON API and AG-UI, such as "https://app.example.com".
    cors_origins: list[str] = []
    # How long an MCP request waits for its run before it answers with an id to check.
    mcp_wait_seconds: NonNegativeFloat = 20
    # Replaces fields of the document that tells an MCP client where to sign in.
    mcp_resource_metadata: dict[str, Any] = {}
    # Whether a user's token may approve what they began over MCP. Only for a site that tells its tokens apart.
    mcp_approve_by_token: bool = False
    # How many proxies in front of the site add to X-Forwarded-For.
    proxies: NonNegativeInt = 0
    site_url: str = ""
    # Whether spans hold prompts, answers, arguments and results.
    trace_content: bool = False

    budgets: list[Budget] = []
    currency: str = "USD"
    budgeted_output_tokens: PositiveInt = 4096

    max_prompt_chars: PositiveInt = 32_000
    max_reply_chars: PositiveInt = 500_000
    max_json_bytes: PositiveInt = 64 * KIB
    max_json_depth: PositiveInt = 32
    max_upload_bytes: PositiveInt = 10 * MIB
    max_text_file_chars: PositiveInt = 200_000
    max_file_seconds: PositiveFloat = 20
    max_uploads: PositiveInt = 10
    max_result_bytes: PositiveInt = MIB
    max_result_chars_for_model: PositiveInt = 32_000
    max_sends_per_minute: PositiveInt = 60
    max_active_runs: PositiveInt = 20
    max_queued_runs: PositiveInt = 1000
    max_subagent_depth: PositiveInt = 3
    max_subagents: PositiveInt = 100

    # How long the user of a handed-over thread waits for a person before the agent goes on.
    hand_over_seconds: PositiveFloat = 900
    lease_seconds: PositiveFloat = 10
    stall_seconds: PositiveFloat = 90
    # Whether streams are read by `llm/fast/`, or by the SDKs alone.
    fast_streaming: bool = True
    retry_seconds: PositiveFloat = 0.5
    # How long a background run waits for a model that is down or limits its rate.
    background_retry_seconds: NonNegativeFloat = 3600
    worker_threads: PositiveInt = 256
    background_threads: PositiveInt = 32
    tool_connections: PositiveInt = 24

    def fallback(self, given: Any) -> ModelConfig:
        """An entry of `FALLBACKS`: another alias, or a model in its own right."""
        return (
            self.models[given] if isinstance(given, str) and given in self.models else ModelConfig.model_validate(given)
        )

    @model_validator(mode="after")
    def _fallbacks_exist(self) -> Self:
        for alias, model in self.models.items():
            for given in model.fallbacks:
                try:
                    self.fallback(given)
                except ValidationError as error:
                    raise ValueError(f"a fallback of {alias!r} is no alias and no model ({describe(error)})") from None
        return self


@cache
def config() -> Config:
    try:
        return Config.model_validate(getattr(settings, "AGENTENKIT", {}))
    except ValidationError as error:
        raise ImproperlyConfigured(f"The AGENTENKIT setting is wrong. {describe(error)}") from None


def describe(error: ValidationError) -> str:
    """One line that names each wrong field and leaves its value out."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]])) for problem in error.errors()
    )


def is_embedded() -> bool:
    """Whether the web process runs the worker, since no broker is configured."""
    from celery import current_app

    return not (getattr(settings, "CELERY_BROKER_URL", None) or current_app.conf.broker_url)


@receiver(setting_changed)
def _clear_cache(*, setting: str, **kwargs: object) -> None:
    if setting == "AGENTENKIT":
        config.cache_clear()
