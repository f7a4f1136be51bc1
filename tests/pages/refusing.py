"""A host's form that comes back with its errors and status 200, as Django's do."""

from django import forms
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

FORM = """<form data-agent-tool="move" data-agent-submit hx-post="/host/refusing/" hx-swap="outerHTML"
    hx-target="this">{}</form>"""


class Move(forms.Form):
    town = forms.CharField()
    code = forms.CharField(required=False, widget=forms.PasswordInput)

    def clean(self):
        if self.cleaned_data["town"] == "Nowhere":
            raise ValidationError({"town": "We do not deliver there.", "code": "Not sesame.", "__all__": "Try again."})


def move(request):
    return HttpResponse(FORM.format(Move(request.POST)))


urlpatterns = [path("host/refusing/", csrf_exempt(move))]
