"""The views with which an operator steps into a thread."""

import uuid

from django import forms
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentenkit.actions import moderation, oversight
from agentenkit.admin import formats
from agentenkit.admin.base import posted
from agentenkit.admin.rows import Rows
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT


class ReplyForm(forms.Form):
    text = forms.CharField(label=gettext_lazy("Reply as a human"), widget=forms.Textarea({"rows": 3, "dir": "auto"}))


class ModerationViews(Rows):
    routes = {
        "<uuid:pk>/lock/": "lock",
        "<uuid:pk>/reply/": "reply",
        "<uuid:pk>/redact/<uuid:message_id>/": "redact",
    }

    def lock_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        def lock() -> str:
            locked = "unlock" not in request.POST
            moderation.set_locked(request.user, pk, locked)
            return _("The thread is locked.") if locked else _("The thread is unlocked.")

        return self.act(request, lock, self.url("thread_change", pk))

    def reply_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        oversight.require(request.user, MODERATE)
        form = ReplyForm(posted(request))

        def reply() -> str:
            moderation.reply(request.user, pk, form.cleaned_data["text"])
            return _("Your reply was sent.")

        done = self.submit(request, form, reply, self.url("thread_change", pk))
        return done or self.show(request, self.row(request, pk), reply=form)

    def redact_view(self, request: HttpRequest, pk: uuid.UUID, message_id: uuid.UUID) -> HttpResponse:
        thread = oversight.thread_for(request.user, pk, MODERATE, READ_TRANSCRIPT)

        def redact() -> str:
            moderation.redact(request.user, pk, message_id, restore_state="restore_state" in request.POST)
            return _("The message was redacted.")

        if request.method == "POST":
            return self.act(request, redact, self.url("thread_change", pk))
        if not (message := thread.messages.filter(pk=message_id).first()):
            raise Http404
        calls = ", ".join(message.calls.order_by("position").values_list("name", flat=True))
        contents = formats.contents((_("Text"), message.text), (_("Tool calls"), calls))
        state = formats.contents((_("Agent state"), moderation.state_since(message)), whole=True)
        return self.page(request, "redact", _("Redact this message?"), original=thread, contents=contents, state=state)
