from tests.agui.test_server import connect  # noqa: F401
from tests.api.clients import LiveApi
from tests.support.models import script
from tests.support.users import make_user


def test_a_client_whose_thread_was_deleted_and_begun_again_is_given_the_new_one(connect, live_site):  # noqa: F811
    user = make_user()
    client = connect(user=user).run(script("Old"))
    LiveApi(live_site, user).call("DELETE", "threads", {"threadId": client.thread})
    new, newer = script("New"), script("Newer")
    assert connect(user=user).run(new).thread == client.thread
    client.run(newer)
    assert client.contents == [("user", new), ("assistant", "New"), ("user", newer), ("assistant", "Newer")]
