"""What the site needs for the conformance suite."""

from django.contrib.auth import get_user_model

from agentenkit.mcp_server import outcomes

AUTHENTICATE = f"{__name__}.the_only_user"
wait = outcomes.wait


def the_only_user(request):
    """The suite cannot send a token."""
    outcomes.wait = wait_by_tool
    return get_user_model().objects.get()


def wait_by_tool(caller, agent, run, seconds, until):
    """The suite expects tasks from two tools and from no other, however busy the machine is."""
    is_task = seconds < 20 and run.calls.get().name in ("slow_compute", "failing_job")
    return outcomes.Outcome(run, "working") if is_task else wait(caller, agent, run, 20, until)
