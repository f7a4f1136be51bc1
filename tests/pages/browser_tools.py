"""Where the forms and buttons of a host's page lead."""

from django.http import HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

from tests.testapp.models import Effect


@csrf_exempt
def record(request, key):
    Effect.objects.create(name="posted", key=key, value=request.POST.urlencode())
    return HttpResponse("<p>Recorded</p>")


def second_step(request):
    tool = '<button data-agent-tool="finish">Finish</button>'
    return HttpResponse(f'<div>{tool}<p data-agent-context="Step">two</p></div>')


urlpatterns = [path("host/tools/record/<key>/", record), path("host/tools/second/", second_step)]
