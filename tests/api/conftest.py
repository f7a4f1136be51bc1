import pytest

from tests.api.clients import Api, LiveApi
from tests.support.users import make_user


@pytest.fixture
def api(user):
    """No worker runs here, so a run stays queued."""
    return Api(user)


@pytest.fixture
def live(live_site):
    return LiveApi(live_site, make_user())
