"""A thread's moderation views: lock, reply, remove text and redact."""

import uuid
from dataclasses import dataclass

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.decorators import method_decorator
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext
from django.views.decorators.debug import sensitive_post_parameters, sensitive_variables

from agentenkit.actions import moderation, operator_access, text_removal
from agentenkit.admin import formatting
from agentenkit.admin.base import posted
from agentenkit.admin.live_pages import ThreadRowAdmin
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT
from agentenkit.models import Message, ToolCall
from agentenkit.transitions import state_redaction, text_copies
from agentenkit.transitions.text_matching import Excerpt

EXCERPTS_PER_FIELD = 5


@dataclass(frozen=True)
class Place:
    """A field that has copies of a text. `url` is empty if its row has no page."""

    row: str
    url: str
    field: str
    excerpts: list[Excerpt]
    more: int


class ReplyForm(forms.Form):
    # New each time the form is shown, so that a double click sends one reply.
    key = forms.CharField(initial=uuid.uuid4, required=False, widget=forms.HiddenInput)
    text = forms.CharField(label=gettext_lazy("Reply as a human"), widget=forms.Textarea({"rows": 3, "dir": "auto"}))


class TextForm(forms.Form):
    text = forms.CharField(
        label=gettext_lazy("Text to find"),
        min_length=text_removal.MIN_CHARS,
        max_length=text_removal.MAX_CHARS,
        widget=forms.Textarea({"rows": 2, "dir": "auto", "autocomplete": "off", "spellcheck": "false"}),
    )


class ModerationViews(ThreadRowAdmin):
    routes = {
        "<uuid:pk>/lock/": "lock",
        "<uuid:pk>/reply/": "reply",
        "<uuid:pk>/redact/<uuid:message_id>/": "redact",
        "<uuid:pk>/remove/": "remove_text",
    }

    def lock_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        def lock() -> str:
            locked = "unlock" not in request.POST
            moderation.set_locked(request.user, pk, locked)
            return _("The thread is locked.") if locked else _("The thread is unlocked.")

        return self.run_action(request, lock, self.url("thread_change", pk))

    def reply_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        operator_access.require(request.user, MODERATE)
        form = ReplyForm(posted(request))

        def reply() -> str:
            moderation.reply(request.user, pk, form.cleaned_data["text"], key=form.cleaned_data["key"])
            return _("Your reply was sent.")

        done = self.submit(request, form, reply, self.url("thread_change", pk) + "#ak-reply")
        return done or self.render_object(request, self.get_object_or_404(request, pk), reply=form)

    @method_decorator([sensitive_post_parameters(), sensitive_variables()])
    def remove_text_view(self, request: HttpRequest, pk: uuid.UUID) -> HttpResponse:
        """The search is posted too, so that the text is in no URL, and so in no access log or history."""
        thread = operator_access.thread_for(request.user, pk, MODERATE, READ_TRANSCRIPT)
        form, back = TextForm(posted(request)), self.url("thread_change", pk)

        def remove() -> str:
            count = text_removal.remove_text(request.user, pk, form.cleaned_data["text"])
            return ngettext("%s copy was removed.", "%s copies were removed.", count) % count

        if "remove" in request.POST and (done := self.submit(request, form, remove, back)):
            return done
        found = text_removal.find_text(request.user, pk, form.cleaned_data["text"]) if form.is_valid() else []
        unsearched = thread.attachments.exclude(media_type=text_copies.TEXT_FILE)
        context = {"original": thread, "form": form, "places": self.places(found), "unsearched": unsearched}
        return self.render(request, "remove", _("Remove text from this thread"), **context)

    @method_decorator([sensitive_post_parameters(), sensitive_variables()])
    def redact_view(self, request: HttpRequest, pk: uuid.UUID, message_id: uuid.UUID) -> HttpResponse:
        thread = operator_access.thread_for(request.user, pk, MODERATE, READ_TRANSCRIPT)

        def redact() -> str:
            restore, texts = "restore_state" in request.POST, request.POST.getlist("text")
            moderation.redact(request.user, pk, message_id, restore_state=restore, texts=texts)
            return _("The message was redacted.")

        if request.method == "POST":
            return self.run_action(request, redact, self.url("thread_change", pk))
        message = get_object_or_404(thread.messages, pk=message_id)
        calls = ", ".join(message.calls.order_by("position").values_list("name", flat=True))
        contents = formatting.contents((_("Text"), message.text), (_("Tool calls"), calls))
        copied, partial = text_removal.copied_from(message)
        return self.render(
            request,
            "redact",
            _("Redact this message?"),
            original=thread,
            back=self.url("thread_change", pk),
            contents=contents,
            copied={text: self.places(found) for text, found in copied.items()}.items(),
            partial=partial,
            state=formatting.contents(*state_redaction.changed_since(message), whole=True),
        )

    def places(self, copies: list[text_copies.Copy]) -> list[Place]:
        # A message's text is stored twice, and shown once.
        in_parts = {copy.row.pk for copy in copies if isinstance(copy.row, Message) and copy.field == "parts"}
        return [self.place(copy) for copy in copies if not (copy.field == "text" and copy.row.pk in in_parts)]

    def place(self, copy: text_copies.Copy) -> Place:
        row, opts = copy.row, copy.row._meta
        name = row.get_role_display() if isinstance(row, Message) else row.name if isinstance(row, ToolCall) else ""
        return Place(
            row=f"{capfirst(opts.verbose_name)} ({name})" if name else str(capfirst(opts.verbose_name)),
            url=self.url(f"{opts.model_name}_change", row.pk),
            field=next(str(field.verbose_name) for field in opts.concrete_fields if field.name == copy.field),
            excerpts=copy.excerpts[:EXCERPTS_PER_FIELD],
            more=max(len(copy.excerpts) - EXCERPTS_PER_FIELD, 0),
        )
