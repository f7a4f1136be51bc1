"""What the tests of cases and their pages share."""

from html.parser import HTMLParser

from agentenkit.contrib.evals.models import Case
from agentenkit.contrib.evals.spec import CaseSpec
from tests.support.console import make_operator

AGENT = "console-clerk"
PERMISSIONS = [
    f"agentenkit_evals.{verb}_{model}"
    for verb in ("view", "add", "change", "delete")
    for model in ("case", "evaluation")
]


def make_curator(**options):
    return make_operator(*PERMISSIONS, **options)


def make_case(name="sample", prompt="Hello", *, agent=AGENT, scope="", **content):
    case = Case(agent=agent, scope=scope)
    case.spec = CaseSpec(name=name, prompt=prompt, **content)
    case.save()
    return case


class _Form(HTMLParser):
    def __init__(self):
        super().__init__()
        self.data, self.area, self.select = {}, None, None

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name, kind = given.get("name"), given.get("type")
        if tag == "input" and name and kind != "submit" and (kind != "checkbox" or "checked" in given):
            self.data.setdefault(name, []).append(given.get("value") or ("on" if kind == "checkbox" else ""))
        elif tag == "textarea":
            self.area, self.data[name] = name, [""]
        elif tag == "select":
            self.select = name
        elif tag == "option" and self.select and ("selected" in given or self.select not in self.data):
            self.data[self.select] = [given["value"]]

    def handle_data(self, text):
        if self.area:
            self.data[self.area] = [text.removeprefix("\n").replace("\r\n", "\n").replace("\n", "\r\n")]

    def handle_endtag(self, tag):
        self.area = None
        self.select = None if tag == "select" else self.select


def form_of(response):
    """What a browser would post if nothing were changed."""
    form = _Form()
    form.feed(response.text)
    return form.data
