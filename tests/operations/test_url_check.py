from types import ModuleType

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.core import checks
from django.urls import include, path, re_path, set_script_prefix


def page(request, *args, **kwargs):
    raise NotImplementedError


CHAT, API = path("chat/", include("agentenkit.urls")), path("api/", include("agentenkit.api.urls"))
CMS = re_path(r"^((?:[\w\-]+/)*)$", page)


@pytest.mark.parametrize("prefix", ["/", "/shop/"])
@pytest.mark.parametrize(
    ("patterns", "shadowed"),
    [
        ([CHAT, API, CMS], []),
        ([CMS, CHAT, API], ["agentenkit.urls"]),
        ([re_path("", page), CHAT, API], ["agentenkit.urls", "agentenkit.api.urls"]),
        ([path("<slug:slug>/", page), CHAT], ["agentenkit.urls"]),
        ([path("<path:rest>", page), path("help/", include(([API], "help")))], ["agentenkit.api.urls"]),
        (i18n_patterns(CMS, CHAT), ["agentenkit.urls"]),
        # A host may replace one of the views.
        ([path("chat/", page), CHAT], []),
    ],
)
def test_a_catch_all_above_our_urls_fails_the_check(settings, request, patterns, shadowed, prefix):
    settings.ROOT_URLCONF = urlconf = ModuleType("urls")
    urlconf.urlpatterns = patterns
    set_script_prefix(prefix)
    request.addfinalizer(lambda: set_script_prefix("/"))
    found = [error.hint for error in checks.run_checks(tags=["urls"]) if error.id == "agentenkit.E009"]
    assert found == [f'In urlpatterns, move include("{name}") above that pattern.' for name in shadowed]
