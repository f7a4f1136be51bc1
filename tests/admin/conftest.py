import pytest

from tests.support.console import make_operator
from tests.support.users import client_for


@pytest.fixture
def operator(db):
    return make_operator()


@pytest.fixture
def console(operator):
    return client_for(operator)
