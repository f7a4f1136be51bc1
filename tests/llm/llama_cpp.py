"""`make llama`: the chat against a real llama.cpp server. `make test` does not collect this file."""

import os
from contextlib import suppress
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect
from pydantic import BaseModel

from agentenkit import testing, tool
from agentenkit.models import Run, Step
from tests.browser.chats import Chat
from tests.support.engine import agent_with
from tests.support.processes import Server, free_port, program
from tests.support.users import make_user
from tests.support.waiting import eventually

CONTEXT_TOKENS = 512
SENTENCE = "The parcel left our depot on time and should arrive within three working days. "


class LlamaServer(Server):
    def __init__(self, directory):
        port = free_port()
        command = [program("llama-server", package="llama.cpp"), "--model", os.environ["LLAMA_MODEL"], "--jinja"]
        command += f"--host 127.0.0.1 --port {port} --ctx-size {CONTEXT_TOKENS} --parallel 1 --threads 1".split()
        super().__init__(command, directory / "llama.log", port)

    def is_ready(self):
        """It listens before it has loaded the model."""
        with suppress(OSError), urlopen(f"http://127.0.0.1:{self.port}/health", timeout=5):
            return True
        return False


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    with LlamaServer(tmp_path_factory.mktemp("llama")) as server:
        # Without CONTEXT_TOKENS, only the server's refusal tells the engine that the context is full.
        model = {"MODEL": "openai-chat:smollm2", "BASE_URL": f"http://127.0.0.1:{server.port}/v1", "API_KEY": "none"}
        yield {"default": model | {"OPTIONS": {"temperature": 0, "max_tokens": 48}}}


def test_the_chat_answers_and_goes_on_after_the_context_is_full(models, make_site, browser):
    site = make_site(agentenkit={"MODELS": models})
    chat = Chat(browser.open(site, "/chat/?agent=plain", make_user()))

    def ask(text):
        count = Run.objects.count()
        chat.send(text)
        eventually(lambda: Run.objects.filter(ended_at__isnull=False).count() > count, timeout=300)
        return Run.objects.latest("created_at")

    assert "Paris" in ask("What is the capital of France?").text
    expect(chat.answers).to_contain_text(["Paris"])
    assert Step.objects.filter(input_tokens__gt=0, output_tokens__gt=0, estimated=False).exists()

    # Each fits alone, and together they do not.
    assert [ask(SENTENCE * 12 + "When will it arrive?").status for _ in range(3)] == ["COMPLETED"] * 3
    assert Step.objects.filter(error__startswith="context_length").exists()
    assert chat.thread.summary

    assert ask(SENTENCE * 60).error_code == "model_context_length"
    assert "Rome" in ask("What is the capital of Italy?").text
    chat.reaches("idle")
    chat.is_the_same_after_a_reload()


class Capital(BaseModel):
    city: str


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return "Rain"


@pytest.mark.django_db(transaction=True)
def test_structured_output(models, configure):
    configure(MODELS=models)
    assert agent_with(output_model=Capital).run("What is the capital of France?").output == Capital(city="Paris")


@pytest.mark.django_db(transaction=True)
def test_the_server_takes_an_output_schema_beside_tools(models, configure):
    """A model this small may not keep to the schema, but the request must be accepted."""
    configure(MODELS=models)
    run = testing.finish(agent_with(weather, output_model=Capital).enqueue("What is the capital of France?"))
    assert run.error_code in ("", "invalid_output")
