"""A project with a Celery app, tasks and time limits of its own."""

import requests

from tests.install.projects import QUICKSTART, Project
from tests.support.processes import Server
from tests.support.sites import Worker
from tests.support.waiting import eventually

CELERY = """
import time
from celery import Celery
from celery.exceptions import SoftTimeLimitExceeded

app = Celery("mysite")
app.config_from_object("django.conf:settings", namespace="CELERY")

@app.task
def own_task():
    print("The host's task began.")
    try:
        time.sleep(60)
    except SoftTimeLimitExceeded:
        print("The host's task met its limit.")
"""
SETTINGS = """
INSTALLED_APPS.remove("daphne")
CELERY_BROKER_URL = {broker!r}
CELERY_TASK_ANNOTATIONS = {{"*": {{"soft_time_limit": 1}}}}
CELERY_TASK_TIME_LIMIT = 2
CELERY_TASK_QUEUE_MAX_PRIORITY = 5
CELERY_BROKER_TRANSPORT_OPTIONS = {{"visibility_timeout": 1}}
CHANNEL_LAYERS = {{
    "default": {{"BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer", "CONFIG": {{"hosts": [{redis!r}]}}}}
}}
"""
AGENTS = """
import time

@tool(timeout=120)
def pause(seconds: int) -> str:
    "Wait."
    print("The tool began.")
    time.sleep(seconds)
    return "Waited."

class Job(Agent):
    name = "job"
    tools = [pause]
"""
URLS = """
from django.http import JsonResponse
from agentenkit.models import Run
from mysite.agents import Job
from mysite.celery import own_task

def enqueue(request):
    run = Job.enqueue(request.GET["prompt"])
    # No sweeper will look at it, so only its wake-up can start it.
    Run.objects.filter(pk=run.pk, status="QUEUED", epoch=0).update(next_wake_at=None)
    return JsonResponse({"id": run.pk})

urlpatterns += [
    path("enqueue/", enqueue),
    path("runs/<pk>/", lambda request, pk: JsonResponse(Run.objects.values("status", "error").get(pk=pk))),
    path("task/", lambda request: JsonResponse({"id": own_task.delay().id})),
]
"""


class Warm:
    def stop(self):
        # A SIGKILL would leave its children behind.
        if self.alive:
            self.terminate()
            self.wait()


class WarmWorker(Warm, Worker):
    pass


class WarmServer(Warm, Server):
    pass


class Host(Project):
    """It serves its pages with `gunicorn -k gevent`."""

    def start(self, *, broker, redis):
        self.follow(QUICKSTART)
        self.add("mysite/__init__.py", "from mysite.celery import app\n")
        self.add("mysite/celery.py", CELERY)
        self.add("mysite/settings.py", SETTINGS.format(broker=broker, redis=redis))
        self.add("mysite/agents.py", AGENTS)
        self.add("mysite/urls.py", URLS)
        self.manage("migrate", "--skip-checks")
        options = ["--worker-class=gevent", f"--bind=127.0.0.1:{self.port}", "--no-control-socket"]
        self.spawn(WarmServer, "web", "-m", "gunicorn", *options, "mysite.wsgi", port=self.port).wait_until_ready()

    def celery_worker(self, pool):
        options = [f"--pool={pool}", "--concurrency=1", "--loglevel=INFO", "--without-mingle"]
        return self.spawn(WarmWorker, pool, "-m", "celery", "-A", "mysite", "worker", *options).wait_until_ready()

    def agentenkit_worker(self, *options):
        return self.spawn(Worker, "agentenkit", "manage.py", "agentenkit_worker", *options).wait_until_ready()

    def get(self, path, **query):
        response = requests.get(self.url + path, params=query, timeout=30)
        assert response.ok, response.text[:2000]
        return response.json()

    def enqueue(self, prompt):
        return self.get("/enqueue/", prompt=prompt)["id"]

    def check_completes(self, run):
        eventually(lambda: self.get(f"/runs/{run}/")["status"] not in ("QUEUED", "RUNNING"), timeout=60)
        found = self.get(f"/runs/{run}/")
        assert (found["status"], found["error"]) == ("COMPLETED", ""), found
        assert "Hard time limit" not in self.logs()
