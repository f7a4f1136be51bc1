import pytest

from tests.browser.chats import CHAT, Chat, host
from tests.browser.piloted import EMBED, Piloted
from tests.support.users import make_user


@pytest.fixture
def open_chat(live_site, browser):
    """`open_chat(path, user, **context_options)`, by default for a new user."""
    return lambda path=CHAT, user=None, **options: Chat(browser.open(live_site, path, user or make_user(), **options))


@pytest.fixture
def chat(open_chat):
    return open_chat()


@pytest.fixture
def open_piloted(live_site, browser, mock_model):
    """A host's page, given as template source, whose chat is with an agent that takes the page's tools."""

    def open_page(body=EMBED, root="agent-chat", **query):
        page = browser.open(live_site, host(body, **query), make_user())
        return Piloted(page, mock_model, page.locator(root))

    return open_page
