from unittest.mock import patch

import pytest

from agentenkit.contrib.knowledge import base, updating


@pytest.fixture(autouse=True)
def only_its_own_knowledge():
    """A test sees only the classes that it defines."""
    declared, base.declared[:] = base.declared[:], []
    with patch.dict(base.registry, clear=True), patch.dict(updating._paused):
        yield
    base.declared[:] = declared
