"""Saves drafts, publishes and rolls back. Each checks the operator's rights, and is audited.

`seen` is the number of the release that the operator's page showed. A change is refused if there is a newer one.
"""

from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Max
from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit import Refused
from agentenkit.contrib.evals.models import Release, Version
from agentenkit.contrib.evals.versions import code, releases
from agentenkit.contrib.evals.versions.access import PUBLISH, agent_for
from agentenkit.definitions.agents import registry
from agentenkit.transitions.audit import audit


def save_draft(
    operator: Any, name: str, scope: str, instructions: str, *, model: str = "", note: str = "", based_on: str = ""
) -> Version:
    agent, text = agent_for(operator, name, scope, PUBLISH), code.normalized(instructions)
    own = code.instructions_of(agent)
    draft = Version(agent=name, scope=scope, model=model, note=note, based_on=based_on, created_by=operator)
    draft.instructions, draft.code_instructions = None if text == own else text, own
    code.check(agent, draft)
    versions = Version.objects.filter(agent=name, scope=scope)
    while True:
        draft.number = versions.aggregate(last=Max("number", default=0))["last"] + 1
        try:
            with transaction.atomic():
                draft.save()
                audit("version_drafted", operator, target=f"{name} v{draft.number}", scope=scope)
        except IntegrityError:
            # Only a number that someone else took meanwhile is worth another try.
            if not versions.filter(number=draft.number).exists():
                raise
        else:
            return draft


def publish(operator: Any, version: Version, *, seen: int, share: int = 100) -> Release:
    """To all runs from now on, or to `share` percent of new threads."""
    old = _current(operator, version.agent, version.scope, seen)
    code.check(registry[version.agent], version)
    if not 0 < share <= 100:
        raise Refused(_("A share is from 1 to 100 percent."), reason="invalid")
    if version == old.live:
        raise Refused(_("This version is already published to all."), reason="conflict")
    if share == 100:
        return _replace(operator, old, Release(action=Release.Action.PUBLISHED, live=version, previous=_saved(old)))
    new = Release(action=Release.Action.SHARED, live=old.live, previous_id=old.previous_id, candidate=version)
    new.shares = [*(old.shares if version == old.candidate else []), [timezone.now().timestamp(), share]]
    return _replace(operator, old, new)


def roll_back(operator: Any, name: str, scope: str, *, seen: int) -> Release:
    old = _current(operator, name, scope, seen)
    if (target := rollback_target(old)) is None:
        raise Refused(_("There is nothing to roll back."), reason="conflict")
    new = Release(action=Release.Action.ROLLED_BACK, live=target.live, previous_id=target.previous_id)
    return _replace(operator, old, new)


def rollback_target(release: Release) -> Release | None:
    """The release whose `live` a rollback leaves in force. It ends a share, or else undoes a publication to all."""
    if release.candidate:
        return release
    return release.previous or (Release() if release.live else None)


def withdraw(operator: Any, name: str, scope: str, *, seen: int) -> Release:
    """Return to the code, or for a tenant to whatever the site has."""
    old = _current(operator, name, scope, seen)
    if not (old.live or old.candidate):
        raise Refused(_("Nothing is published."), reason="conflict")
    previous = old if old.live else old.previous
    return _replace(operator, old, Release(action=Release.Action.WITHDRAWN, previous=previous))


def _current(operator: Any, name: str, scope: str, seen: int) -> Release:
    agent_for(operator, name, scope, PUBLISH)
    if (release := releases.current(name, scope)).number != seen:
        raise _moved_on()
    return release


def _saved(release: Release) -> Release | None:
    return release if release.pk else None


def _replace(operator: Any, old: Release, new: Release) -> Release:
    """Of two changes to one release, the second fails on the unique number."""
    new.agent, new.scope, new.number, new.created_by = old.agent, old.scope, old.number + 1, operator
    version = new.candidate or new.live
    try:
        with transaction.atomic():
            Release.objects.filter(pk=old.pk).update(current=False)
            new.save()
            target = f"{new.agent} v{version.number}" if version else new.agent
            audit(f"version_{new.action}", operator, target=target, scope=new.scope, share=new.share or None)
    except IntegrityError:
        raise _moved_on() from None
    return new


def _moved_on() -> Refused:
    message = _("What is published has changed since you opened the page, so nothing was done. Look again.")
    return Refused(message, reason="conflict")
