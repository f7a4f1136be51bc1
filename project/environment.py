"""What the demo site reads from its environment."""

import os
from pathlib import Path
from typing import Any

import dj_database_url

BASE_DIR = Path(__file__).resolve().parent.parent
DATA_DIR = Path(os.environ.get("DEMO_DIR") or BASE_DIR / ".demo").resolve()
REDIS_URL = os.environ.get("REDIS_URL")
EMBEDDER = os.environ.get("DEMO_EMBEDDER")

SCRIPTED_MODEL = "python:project.shop.scripted.model"
# The first of these variables that is set picks the model. Most servers that imitate OpenAI speak only its Chat API.
MODELS = {
    "OPENAI_BASE_URL": "openai-chat:gpt-6.1-terra",
    "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-4-6",
    "OPENAI_API_KEY": "openai:gpt-6.1-terra",
    "GOOGLE_API_KEY": "google:gemini-3.5-flash-lite",
    "GEMINI_API_KEY": "google:gemini-3.5-flash-lite",
}


def has_sample_logins() -> bool:
    """Only `make demo` sets this."""
    return os.environ.get("DEMO_LOGINS") == "1"


def model() -> str:
    found = next((name for variable, name in MODELS.items() if os.environ.get(variable)), SCRIPTED_MODEL)
    return os.environ.get("DEMO_MODEL") or found


def model_options() -> dict[str, Any]:
    """Over the Chat API, OpenAI's models take tools only while they do not reason."""
    return {"thinking": False} if model() == MODELS["OPENAI_BASE_URL"] else {}


def models() -> dict[str, Any]:
    found: dict[str, Any] = {"default": {"MODEL": model(), "OPTIONS": model_options()}}
    if is_scripted():
        # With made-up prices, so that there are two models to compare.
        found["default"]["PRICES"] = {"INPUT": 3, "OUTPUT": 15}
        found["quick"] = {"MODEL": "python:project.shop.scripted.quick_model", "PRICES": {"INPUT": 1, "OUTPUT": 5}}
    return found | ({"embed": EMBEDDER} if EMBEDDER else {})


def is_scripted() -> bool:
    return model() == SCRIPTED_MODEL


def database() -> dict[str, Any]:
    settings: dict[str, Any]
    if url := os.environ.get("DATABASE_URL"):
        settings = dict(dj_database_url.parse(url, conn_health_checks=True))
    else:
        DATA_DIR.mkdir(parents=True, exist_ok=True)
        settings = {"ENGINE": "django.db.backends.sqlite3", "NAME": DATA_DIR / "db.sqlite3"}
    if settings["ENGINE"].endswith("sqlite3"):
        options = {"timeout": 20, "transaction_mode": "IMMEDIATE", "init_command": "PRAGMA journal_mode=WAL"}
    else:
        options = {"pool": {"min_size": 2, "max_size": 8}}
    return {**settings, "OPTIONS": {**options, **settings.get("OPTIONS", {})}}
