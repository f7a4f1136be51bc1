from celery import Celery

app = Celery("mysite")
app.config_from_object("django.conf:settings", namespace="CELERY")


@app.task
def own_task():
    print("The host's own task ran.")
