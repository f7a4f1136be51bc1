"""A host's page, which the query string writes: `?body=` is its template source, and `?subject=` an Effect."""

from django.http import HttpResponse
from django.template import RequestContext, Template
from django.urls import path

from tests.testapp.models import Effect

PAGE = """{% load agentenkit static django_htmx %}<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Host</title></head>
<body><main><h1>Host</h1>BODY</main></body></html>"""


def host(request):
    subject = Effect.objects.filter(pk=request.GET.get("subject")).first()
    context = RequestContext(request, {"subject": subject, "suggestions": ["Where is my order?", "I want a refund"]})
    html = Template(PAGE.replace("BODY", request.GET["body"])).render(context)
    return HttpResponse(html, headers={} if "lax" in request.GET else {"Content-Security-Policy": "default-src 'self'"})


urlpatterns = [path("host/chat/", host), path("host/chat/ping/", lambda request: HttpResponse("<i>pong</i>"))]
