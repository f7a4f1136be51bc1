import pytest

from tests.browser.chats import CHAT, Chat
from tests.support.users import make_user


@pytest.fixture
def open_chat(live_site, browser):
    """`open_chat(path, user, **context_options)`, by default for a new user."""
    return lambda path=CHAT, user=None, **options: Chat(browser.open(live_site, path, user or make_user(), **options))


@pytest.fixture
def chat(open_chat):
    return open_chat()
