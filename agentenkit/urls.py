from django.urls import path

from agentenkit.ui import browser, inbox_live, memories, posts, responding, state, views

app_name = "agentenkit"

urlpatterns = [
    path("", views.page, name="chat"),
    path("open/", views.open_thread, name="open"),
    path("older/", views.older, name="older"),
    path("threads/", views.threads, name="threads"),
    path("attachments/<uuid:attachment_id>/", views.attachment, name="attachment"),
    # The socket has the same address, which is how `routing` finds it under any prefix.
    path("agentenkit/live/", views.poll, name="live"),
    path("send/", posts.send, name="send"),
    path("stop/", posts.stop, name="stop"),
    path("retry/", posts.retry, name="retry"),
    path("regenerate/", posts.regenerate, name="regenerate"),
    path("rename/", posts.rename, name="rename"),
    path("delete/", posts.delete, name="delete"),
    path("respond/", responding.respond, name="respond"),
    path("inbox/", inbox_live.page, name="inbox"),
    path("agentenkit/inbox/", inbox_live.poll, name="inbox_live"),
    path("state/", state.write, name="state"),
    *browser.urlpatterns,
    *memories.urlpatterns,
]
