"""Validates an agent's state, and upgrades one that was stored before a deploy changed its `state_model`."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from django.utils.translation import gettext as _
from pydantic import BaseModel, ValidationError

from agentenkit.conf import describe
from agentenkit.db import is_transient
from agentenkit.definitions.agents import Agent
from agentenkit.errors import Refused
from agentenkit.utils import values


class StateOutdated(Refused):
    def __init__(self, agent: type[Agent], cause: str) -> None:
        message = _("This conversation began with an earlier version of the assistant. Please start a new one.")
        super().__init__(message, reason="state_outdated")
        # For operators.
        self.detail = (
            f"The stored state does not fit {agent.__name__}.state_model. Convert it in upgrade_state. {cause}"
        )


def valid_state(model: type[BaseModel], state: Mapping[str, Any]) -> BaseModel:
    try:
        return model.model_validate_json(values.dumps(state), by_name=True)
    except ValidationError as error:
        raise Refused(_("The state is not valid. %s") % describe(error), reason="invalid") from None


def dump_state(state: BaseModel | Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(state, BaseModel):
        # No warnings: validation reports values of the wrong type.
        state = state.model_dump(mode="json", round_trip=True, by_alias=False, warnings=False)
    dumped: dict[str, Any] = values.bounded_json(dict(state), _("The state"))
    return dumped


def merge_state(
    agent: type[Agent], stored: Mapping[str, Any], given: BaseModel | Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return the validated state from merging `given` into `stored`, with defaults for missing fields."""
    if agent.state_model is None:
        if given:
            raise Refused(_("This agent keeps no state."), reason="invalid")
        return dict(stored)
    return dump_state(valid_state(agent.state_model, {**stored, **dump_state(given or {})}))


def upgraded(agent: type[Agent], stored: dict[str, Any]) -> dict[str, Any]:
    """`stored` itself if it needs no upgrade. Raises `StateOutdated`."""
    if (model := agent.state_model) is None:
        return stored
    has_old_fields = agent.overrides("upgrade_state") and stored.keys() - model.model_fields.keys()
    if not has_old_fields:
        with suppress(Refused):
            valid_state(model, stored)
            return stored
    try:
        return merge_state(agent, agent().upgrade_state(deepcopy(stored)))
    except Exception as error:
        if is_transient(error):
            raise
        raise StateOutdated(agent, repr(error)) from error
