import pytest

from agentenkit import Policy
from agentenkit.models import Thread
from tests.api.clients import TOKENS, Api
from tests.support.users import make_user

pytestmark = pytest.mark.django_db

APP = "https://app.example.com"


def user_by_request(request):
    return request.user


def user_by_cookie(request):
    found = "sessionid" in request.COOKIES or "Cookie" in request.headers or request.session.session_key
    return make_user() if found else None


class EveryoneReads(Policy):
    def threads(self, user):
        return Thread.objects.all()


def hello(api):
    response = api.post("run", agent="api_clerk", prompt="Hi")
    return response.status_code, response.json().get("reason")


def statuses(api, thread):
    return [
        api.get("agent/history", threadId=thread).status_code,
        api.get("agent/usage", threadId=thread).status_code,
        api.post("run", threadId=thread, prompt="Hi").status_code,
        api.post("control", threadId=thread).status_code,
        api.post("state", threadId=thread, value={}).status_code,
        api.call("PATCH", "threads", body={"threadId": thread, "title": "Mine"}).status_code,
        api.call("DELETE", "threads", {"threadId": thread}).status_code,
    ]


def test_a_thread_that_one_may_not_see_does_not_exist(api):
    thread = api.start()
    for other in [Api(None), Api(make_user()), Api(make_user(is_staff=True, is_superuser=True))]:
        assert statuses(other, thread) == statuses(other, "no-such-id") == [404] * 7
        assert other.get("agent/stream", threadId=thread).status_code == 404
        assert other.get("threads").json() == {"threads": [], "next": None}


def test_a_viewer_reads_and_changes_nothing(api, configure):
    configure(POLICY=f"{__name__}.EveryoneReads")
    assert statuses(Api(make_user()), api.start()) == [200, 200, 403, 403, 403, 403, 403]


def test_a_session_needs_the_csrf_token_that_the_thread_list_gives(user):
    api = Api(user, enforce_csrf_checks=True)
    assert hello(api) == (403, "csrf")
    api.client.defaults["HTTP_X_CSRFTOKEN"] = api.get("threads")["X-CSRFToken"]
    assert hello(api) == (202, None)
    api.client.defaults["HTTP_ORIGIN"] = APP
    assert hello(api) == (403, "csrf")


def test_a_token_needs_no_csrf_token_and_shares_threads_with_the_session(configure):
    configure(AUTHENTICATE=TOKENS)
    user = make_user(last_name="token")
    api = Api(None, enforce_csrf_checks=True, headers={"Authorization": "Bearer token"})
    assert Api(user).history(api.start())["entries"]
    assert not api.client.cookies


def test_a_wrong_token_and_an_inactive_users_are_refused(configure):
    configure(AUTHENTICATE=TOKENS)
    make_user(last_name="inactive", is_active=False)
    for token in ["wrong", "inactive"]:
        assert hello(Api(None, headers={"Authorization": f"Bearer {token}"})) == (401, "unauthenticated")


@pytest.mark.parametrize("function", [TOKENS, f"{__name__}.user_by_request", f"{__name__}.user_by_cookie"])
def test_no_authenticate_function_lets_a_cookie_past_the_csrf_check(user, configure, function):
    configure(AUTHENTICATE=function)
    assert hello(Api(user, enforce_csrf_checks=True, headers={"Authorization": "Bearer wrong"})) == (403, "csrf")


def test_a_visitor_owns_their_threads_and_attaches_nothing():
    visitor = Api(None)
    thread = visitor.start(agent="api_greeter")
    assert [each["id"] for each in visitor.get("threads").json()["threads"]] == [thread]
    assert Api(None).get("agent/history", threadId=thread).status_code == 404
    assert hello(visitor) == (403, "forbidden")
    assert visitor.post("run", agent="api_greeter", attachments=[{"url": "data:,note"}]).status_code == 403


def test_only_listed_origins_may_call_and_only_trusted_ones_with_cookies(api, configure, settings):
    configure(CORS_ORIGINS=[APP])
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    preflight = api.client.options("/api/agent/run", headers={"Origin": APP, **asks})
    assert (preflight.status_code, preflight["Access-Control-Allow-Origin"]) == (204, APP)
    assert preflight["Access-Control-Allow-Headers"] == "authorization"
    assert "Access-Control-Allow-Credentials" not in preflight

    other = api.client.get("/api/threads", headers={"Origin": "https://other.example.com"})
    assert "Access-Control-Allow-Origin" not in other
    assert "Origin" in other["Vary"]

    settings.CSRF_TRUSTED_ORIGINS = [APP]
    refused = api.client.get("/api/agent/usage", headers={"Origin": APP})
    assert (refused.status_code, refused["Access-Control-Allow-Credentials"]) == (400, "true")


class UsageForStaff(Policy):
    def can_read_usage(self, user, thread):
        return user.is_staff


def test_a_policy_may_keep_usage_from_customers(configure):
    def status(**fields):
        api = Api(make_user(**fields))
        thread = api.post("run", agent="api_clerk", prompt="Hi").json()["threadId"]
        return api.get("agent/usage", threadId=thread).status_code

    assert status() == 200
    configure(POLICY=f"{__name__}.UsageForStaff")
    assert (status(), status(is_staff=True)) == (403, 200)
