from django.shortcuts import render
from mysite.celery import own_task


def strict_csp(get_response):
    def middleware(request):
        response = get_response(request)
        response.setdefault("Content-Security-Policy", "default-src 'self'")
        return response

    return middleware


def home(request):
    own_task.delay()
    return render(request, "home.html")
