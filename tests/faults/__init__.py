import pytest

pytest.register_assert_rewrite("tests.faults.fleets", "tests.faults.promises", "tests.faults.views")
