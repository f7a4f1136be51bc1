import gzip
import ssl
import subprocess

import pytest

from agentenkit import llm
from agentenkit.conf import config
from agentenkit.llm import providers, transport
from agentenkit.llm.types import ModelFailure, Request, Turn
from agentenkit.parts import Text, text_of
from agentenkit.utils import background
from tests.llm.provider import KEY, Answer, complete
from tests.llm.streams import APIS, CHAT, EVERY, TEXT, chat
from tests.support.models import script
from tests.support.processes import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("_both_ways")


@pytest.fixture
def new_transport(monkeypatch):
    """Each model gets a transport of its own, which reads the environment anew."""
    made = []
    monkeypatch.setattr(transport, "_transport", lambda: made.append(transport.Transport()) or made[-1])
    providers._clear_cache()
    yield providers._clear_cache
    providers._clear_cache()
    for pool in (pool for each in made for pool in each._by_proxy.values()):
        background.submit(pool.aclose()).result(30)


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize("then", ["silent", "hang"])
def test_cancelling_closes_the_connection(provider, name, then):
    provider.answer, heard = Answer(APIS[name]().split(b"goes.")[0], then=then), []
    call = background.submit(llm.complete(provider.request(name), lambda kind, text: heard.append(text)))
    eventually(lambda: heard if then == "hang" else provider.received, interval=0.005)
    call.cancel()
    assert provider.received[0].closed.wait(30)


@pytest.mark.parametrize("name", APIS)
def test_calls_share_a_connection_but_no_cookies(provider, name):
    for _ in range(2):
        provider.ask(name, Answer(APIS[name](), headers={"Set-Cookie": "tenant=one; Path=/"}))
    first, second = provider.received
    assert first.port == second.port
    assert "cookie" not in second.headers


@pytest.mark.parametrize("name", EVERY)
def test_a_model_with_its_own_key_sends_nothing_of_the_sites(provider, monkeypatch, name):
    for prefix in ("OPENAI", "ANTHROPIC", "GOOGLE", "GEMINI", "OLLAMA", "VLLM", "DEEPSEEK", "OPENROUTER"):
        for suffix in ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"{prefix}_{suffix}", "of-the-site")
        headers = "authorization: Bearer of-the-site\nx-api-key: of-the-site\nX-Gateway: of-the-site"
        monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", headers)
    provider.ask(name, EVERY[name]())
    assert "of-the-site" not in str(provider.received)
    assert KEY in str(provider.received[0].headers)


@pytest.mark.parametrize("name", APIS)
def test_a_base_url_may_hold_a_password(provider, name):
    provider.ask(name, APIS[name](), config={"BASE_URL": provider.url.replace("//", "//user:word@")})
    assert provider.received[0].headers["authorization"] == "Basic dXNlcjp3b3Jk"


def test_an_empty_key_does_not_fall_back_on_the_sites(provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "of-the-site")
    with pytest.raises(ModelFailure, match="API_KEY is empty"):
        provider.ask("anthropic:claude-sample", b"", config={"API_KEY": ""})
    assert not provider.received


def test_a_slow_stream_that_keeps_coming_arrives_whole(configure):
    configure(STALL_SECONDS=1)
    text = " ".join(map(str, range(70)))
    prompt = Turn("user", [Text(script({"text": text, "rate": 50}))])
    assert text_of(complete(Request(config().models["default"], "", [prompt])).parts) == text


def test_a_stream_that_is_compressed_unasked_is_read(provider):
    reply = provider.ask(CHAT, Answer(gzip.compress(chat()), headers={"Content-Encoding": "gzip"}))
    assert text_of(reply.parts) == "".join(TEXT)


def test_the_environments_proxy_is_used_unless_the_host_is_excepted(provider, monkeypatch, new_transport):
    monkeypatch.setenv("http_proxy", provider.url)
    monkeypatch.setenv("no_proxy", "localhost")
    behind = f"http://127.0.0.1:{free_port()}"
    reply = provider.ask(CHAT, Answer(chat(), headers={"Connection": "close"}), config={"BASE_URL": behind})
    assert text_of(reply.parts) == "".join(TEXT)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    provider.ask(CHAT, chat())
    assert [request.path for request in provider.received] == [f"{behind}/chat/completions", "/chat/completions"]


def test_a_certificate_is_refused_until_the_environment_trusts_it(provider, monkeypatch, tmp_path, new_transport):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    provider.socket = tls.wrap_socket(provider.socket, server_side=True)
    provider.url = provider.url.replace("http", "https")
    with pytest.raises(ModelFailure, match="CERTIFICATE_VERIFY_FAILED"):
        provider.ask(CHAT, chat())
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    new_transport()
    for _ in range(2):
        assert text_of(provider.ask(CHAT, Answer(chat(TEXT * 3), gap=0.01)).parts) == "".join(TEXT * 3)
    assert provider.received[0].port == provider.received[1].port
