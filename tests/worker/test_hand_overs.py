from datetime import timedelta

from agentenkit.definitions.agents import registry
from tests.support.engine import transcript
from tests.support.models import script
from tests.support.users import make_user
from tests.support.waiting import eventually


def test_a_worker_acts_on_a_deadline_that_another_process_stored(live_site):
    user = make_user()
    thread = registry["plain"].import_history([], user=user)
    thread.hand_over(timeout=timedelta(days=1))
    live_site.http(user).post("/api/agent/run", json={"threadId": str(thread.pk), "prompt": script("Here I am")})
    type(thread).objects.filter(pk=thread.pk).update(hand_back_at=thread.handed_over_at)
    eventually(lambda: transcript(thread)[-1] == ("assistant", "Here I am"))
    assert "Nobody from the team" in transcript(thread)[-2][1]
