from django.urls import path

from agentenkit.ui.views import approvals, browser_tools, chat, chat_forms, inbox_page, memories, state

app_name = "agentenkit"

urlpatterns = [
    path("", chat.page, name="chat"),
    path("open/", chat.open_thread, name="open"),
    path("paused/", chat.paused, name="paused"),
    path("login/", chat.login, name="login"),
    path("older/", chat.older, name="older"),
    path("threads/", chat.threads, name="threads"),
    path("attachments/<uuid:attachment_id>/", chat.attachment, name="attachment"),
    # The socket has the same address, which is how `routing` finds it under any prefix.
    path("agentenkit/live/", chat.poll, name="live"),
    path("send/", chat_forms.send, name="send"),
    path("attachments/check/", chat_forms.check_file, name="check_file"),
    path("stop/", chat_forms.stop, name="stop"),
    path("remove/", chat_forms.remove, name="remove"),
    path("retry/", chat_forms.retry, name="retry"),
    path("regenerate/", chat_forms.regenerate, name="regenerate"),
    path("feedback/", chat_forms.feedback, name="feedback"),
    path("rename/", chat_forms.rename, name="rename"),
    path("delete/", chat_forms.delete, name="delete"),
    path("respond/", approvals.respond, name="respond"),
    path("respond/selected/", approvals.respond_selected, name="respond_selected"),
    path("inbox/", inbox_page.page, name="inbox"),
    path("agentenkit/inbox/", inbox_page.poll, name="inbox_live"),
    path("state/", state.write, name="state"),
    path("browser/offer/", browser_tools.offer, name="offer"),
    path("browser/claim/", browser_tools.claim, name="claim"),
    path("browser/deliver/", browser_tools.deliver, name="deliver"),
    path("browser/withdraw/", browser_tools.withdraw, name="withdraw"),
    path("memories/", memories.page, name="memories"),
    path("memories/forget/", memories.forget_all, name="forget_memories"),
    path("memories/<uuid:memory_id>/forget/", memories.forget, name="forget_memory"),
]
