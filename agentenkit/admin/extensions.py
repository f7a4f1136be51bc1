"""What other apps add to the operators' pages."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest

from agentenkit.admin.filters import ActionFilter


@dataclass(frozen=True)
class RunButton:
    label: Any
    url_name: str
    permissions: Collection[str]


_run_buttons: dict[str, RunButton] = {}


def add_run_button(label: Any, url_name: str, *, permissions: Collection[str] = ()) -> None:
    """It posts to the admin's URL of that name, with the run's id. That view must check access itself."""
    _run_buttons[url_name] = RunButton(label, f"admin:{url_name}", permissions)


def run_buttons(request: HttpRequest) -> list[RunButton]:
    return [button for button in _run_buttons.values() if request.user.has_perms(button.permissions)]


def add_audit_actions(labels: Mapping[str, Any]) -> None:
    ActionFilter.labels.update(labels)
