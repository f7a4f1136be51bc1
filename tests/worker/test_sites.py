import pytest

from agentenkit.models import Run
from tests.agents.plain import Plain
from tests.support.models import call, script
from tests.support.waiting import eventually

pytestmark = pytest.mark.once


@pytest.mark.parametrize("mode", ["embedded", "production"])
def test_a_worker_finds_a_run_whose_wake_up_never_came(make_site, mode):
    site = make_site(mode=mode)
    site.http().get("/admin/login/")
    # This process has no broker, so it can wake nobody.
    run = Plain.enqueue(script(call("noop", n=1), "Done"))
    eventually(lambda: Run.objects.get(pk=run.pk).text == "Done")
