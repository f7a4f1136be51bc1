"""The fixtures that all tests share. tests/README.md says how to use them."""

import gc
from contextlib import ExitStack

import pytest
from django.conf import settings
from django.db import connection
from django.test import override_settings

from agentenkit.definitions import agents
from agentenkit.worker.app import embedded_started
from tests.support import npm, users
from tests.support.browsers import Browser, Chromium
from tests.support.databases import TEST_DB
from tests.support.demo import DemoSite
from tests.support.models import MockModel, mock_settings
from tests.support.services import Postgres, Redis
from tests.support.sites import ForkingSite, Site

DATABASE_FIXTURES = {"db", "transactional_db"}
# Each test of these sets up a whole project, or waits for real processes to recover.
SLOW = (
    "tests/admin/test_host.py",
    "tests/contrib/knowledge/test_pgvector.py",
    "tests/docs/test_mcp_sign_in_recipe.py",
    "tests/docs/test_recipes.py",
    "tests/docs/test_slack_recipe.py",
    "tests/faults/test_chaos.py",
    "tests/faults/test_services.py",
    "tests/faults/test_workers.py",
    "tests/install/",
    "tests/mcp/serving/test_clients.py",
    "tests/mcp/serving/test_conformance.py",
    "tests/operations/test_deployment.py",
    "tests/project/test_demo.py",
    "tests/worker/test_fairness.py",
    "tests/worker/test_neighbours.py",
    "tests/worker/test_sites.py",
)
# A test in the browser takes seconds, so only these are not slow.
MAIN_PATH = ("tests/browser/test_cards.py", "tests/browser/test_conversation.py", "tests/browser/test_demo.py")


def is_slow(item):
    return item.nodeid.startswith(SLOW) or ("browser" in item.fixturenames and not item.nodeid.startswith(MAIN_PATH))


def uses_own_database(item):
    return bool(item.get_closest_marker("django_db") or DATABASE_FIXTURES & set(item.fixturenames))


def runs_in_both_passes(item):
    if "browser" in item.fixturenames:
        # What the page does in the browser is the same on any database. How it follows a run is not.
        return item.path.name == "test_live.py"
    return uses_own_database(item) or {"attach", "django_db_setup"} & set(item.fixturenames)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if not runs_in_both_passes(item):
            item.add_marker("once")
        if is_slow(item):
            item.add_marker("slow")
    yield
    # The slow files go first, so that no process is left with one at the end.
    slow = {item.path for item in items if "attach" in item.fixturenames}
    items.sort(key=lambda item: (item.path not in slow, item.path.parent.name != "faults", item.path))


def pytest_sessionstart():
    # Full collections of the suite's large heap would take a tenth of its time.
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, old * 20)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and "attach" in item.fixturenames:
        for site in Site.running:
            report.sections += [(f"{site.mode} site: {name}", log[-6000:]) for name, log in site.logs().items() if log]
    return report


@pytest.fixture(scope="session")
def django_db_modify_db_settings(tmp_path_factory):
    """Give this pytest process a database that no other shares."""
    directory = tmp_path_factory.mktemp("database")
    if TEST_DB == "sqlite":
        connection.settings_dict["TEST"]["NAME"] = str(directory / "db.sqlite3")
        yield
    else:
        with Postgres(directory) as postgres:
            connection.settings_dict["PORT"] = postgres.port
            yield
            connection.close_pool()


@pytest.fixture(scope="session")
def django_db_keepdb():
    """The database goes with its folder. Dropping it first would fail while any thread is still connected."""
    return True


@pytest.fixture(scope="session")
def mock_model(tmp_path_factory):
    with MockModel(tmp_path_factory.mktemp("model")) as model:
        yield model


@pytest.fixture(scope="session", autouse=True)
def _local_settings(mock_model, tmp_path_factory):
    with override_settings(AGENTENKIT=mock_settings(mock_model.url), MEDIA_ROOT=tmp_path_factory.mktemp("media")):
        yield


@pytest.fixture(autouse=True)
def _forget_agents():
    """An agent that a test defines lasts for that test."""
    declared, registry = list(agents.declared), dict(agents.registry)
    yield
    agents.declared[:] = declared
    agents.registry.clear()
    agents.registry.update(registry)


@pytest.fixture(autouse=True)
def _no_worker_here():
    """One would take the runs of every later test, and those of the sites that tests attach to."""
    yield
    assert not embedded_started().locked(), "The embedded worker was started in the pytest process"


@pytest.fixture(name="configure")
def configure_fixture(request):
    """`configure(MAX_PROMPT_CHARS=10)` changes keys of the AGENTENKIT setting for this test, in this process."""
    overrides = request.getfixturevalue("settings")

    def configure(**keys):
        overrides.AGENTENKIT = {**settings.AGENTENKIT, **keys}

    return configure


@pytest.fixture
def user(db):
    return users.make_user()


@pytest.fixture
def postgres(tmp_path):
    with Postgres(tmp_path) as server:
        yield server


@pytest.fixture
def redis(tmp_path):
    with Redis(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def new_site(tmp_path_factory, mock_model):
    """`with new_site(...) as site:` for fixtures that outlive a test. The options are those of `Site`."""
    return lambda kind=ForkingSite, **options: kind(
        tmp_path_factory.mktemp("site"), model_url=mock_model.url, **options
    )


@pytest.fixture
def attach(request, django_db_blocker):
    """`attach(site)` puts the ORM on that site's database for the rest of the test."""
    assert not uses_own_database(request.node), "A test of a site uses the site's database: drop django_db, db and user"
    with django_db_blocker.unblock(), ExitStack() as stack:
        yield lambda site: stack.enter_context(site.attached())


@pytest.fixture
def make_site(new_site, attach):
    """`make_site(mode="production", workers=2)` starts a site for this test alone, and attaches to it."""
    with ExitStack() as stack:
        yield lambda **options: attach(stack.enter_context(new_site(**options)))


@pytest.fixture(scope="session")
def _shared_site(new_site):
    with new_site() as site:
        yield site


@pytest.fixture
def live_site(_shared_site, attach):
    """The site that tests share. It is never emptied: make your own users, and leave its processes alone."""
    return attach(_shared_site)


@pytest.fixture
def demo_site(make_site):
    """The demo, freshly seeded, with its scripted model."""
    return make_site(kind=DemoSite)


@pytest.fixture(scope="session")
def _chromium():
    with Chromium() as chromium:
        yield chromium


@pytest.fixture
def browser(_chromium):
    with _chromium.in_use(), Browser(_chromium.browser) as windows:
        yield windows
    assert not windows.errors


@pytest.fixture(scope="session")
def node_modules():
    return npm.install()
