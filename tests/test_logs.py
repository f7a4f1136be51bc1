import logging

import pytest

from agentenkit import tool
from agentenkit.testing import ScriptedModel, call
from tests.support.engine import agent_with

logger = logging.getLogger("host")


@pytest.mark.django_db(transaction=True)
def test_records_carry_the_id_of_the_run_at_work(caplog):
    @tool
    def stumble() -> str:
        """Log, and fail."""
        logger.warning("Inside")
        raise ValueError

    with ScriptedModel(call("stumble"), "Sorry."):
        run = agent_with(stumble).run("Go")
    logger.warning("Outside")

    hosts = {record.getMessage(): record.agent_run_id for record in caplog.records if record.name == "host"}
    assert hosts == {"Inside": str(run.pk), "Outside": ""}
    (ours,) = [record for record in caplog.records if record.exc_info]
    assert ours.getMessage().startswith(f"[run {run.pk}] ")
