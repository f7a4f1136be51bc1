"""What the admin's pages of versions show."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit import Agent, Network
from agentenkit.admin import formatting
from agentenkit.contrib.evals.models import Release, Version
from agentenkit.contrib.evals.versions import code, diff, figures, publishing, releases
from agentenkit.definitions.agents import registry

PERIODS = [1, 7, 30, 90]
ROWS = 50


def name_of(version: Version | None) -> str:
    return version.label if version else _("Code")


def text_of(agent: type[Agent], version: Version | None) -> str:
    return code.instructions_of(agent) if version is None or version.instructions is None else version.instructions


def warnings(agent: type[Agent], *versions: Version | None) -> Iterator[dict[str, Any]]:
    """What has changed in the code or the settings since these versions were written."""
    for version in filter(None, versions):
        if code.changed_under(agent, version):
            text = _("The instructions in the code have changed since %s was written, and it lacks those changes.")
            changes = diff.marked(version.code_instructions, code.instructions_of(agent))
            yield {"text": text % version.label, "diff": changes, "short": _("The code has changed"), "of": version}
        if code.lacks_model(agent, version):
            text = _("The model “%(model)s” is no longer on offer, so %(version)s runs on the code's model.")
            names = {"model": version.model, "version": version.label}
            yield {"text": text % names, "short": _("Its model is gone"), "of": version}


def hints(agent: type[Agent]) -> Iterator[str]:
    if issubclass(agent, Network):
        yield _("A network's instructions tell a model which member to choose. Each member has versions of its own.")
    if agent.overrides("get_instructions"):
        yield _("This agent's code adds instructions of its own, which a version does not remove.")
    if agent.overrides("get_model"):
        yield _("This agent's code chooses its model.")


def state(name: str, scope: str, in_force: list[Release]) -> dict[str, Any]:
    """What runs get now. `in_force` is as from `releases.in_force`."""
    live, shares = None, []
    for release in (each for each in in_force if each.agent == name):
        shares += [release] if release.candidate else []
        if live := release.live:
            break
    found = list(warnings(registry[name], live, *(release.candidate for release in shares)))
    return {"name": name, "scope": scope, "published": live, "shares": shares, "warnings": found}


def agent_page(agent: type[Agent], scope: str, days: int) -> dict[str, Any]:
    now = state(agent.name, scope, list(releases.in_force([agent.name], scope)))
    release = releases.current(agent.name, scope)
    site = releases.live_version(agent.name, "") if scope else None
    target = publishing.rollback_target(release)
    log = Release.objects.filter(agent=agent.name, scope=scope).order_by("-number")
    return now | {
        "release": release,
        "text": text_of(agent, now["published"]),
        "rollback_to": target and name_of(target.live or site),
        "withdraw_to": (release.live or release.candidate) and name_of(site),
        "rows": list(_rows(agent.name, scope, days, now)),
        "share_rows": list(_share_rows(release, now["published"])),
        "log": log.select_related("live", "candidate", "created_by")[:ROWS],
        "days": days,
        "periods": PERIODS,
    }


def _rows(name: str, scope: str, days: int, now: dict[str, Any]) -> Iterator[dict[str, Any]]:
    start = timezone.now() - timedelta(days=days - 1)
    start = (timezone.localtime(start) if timezone.is_aware(start) else start).replace(hour=0, minute=0, second=0)
    found = figures.by_version(name, scope, start)
    shares = {release.candidate: release.share for release in now["shares"]}
    versions = Version.objects.filter(agent=name, scope__in={scope, ""}).select_related("created_by")
    for place, version in enumerate(versions.defer("instructions", "code_instructions").order_by("-scope", "-number")):
        in_use = version == now["published"] or version in shares
        # A tenant is shown a version of the whole site only if it got that one.
        if in_use or version.label in found or (version.scope == scope and place < ROWS):
            yield {
                "version": version,
                "own": version.scope == scope,
                "published": version == now["published"],
                "share": shares.get(version),
                "figures": _figures(found.get(version.label)),
            }
    yield {"published": now["published"] is None, "figures": _figures(found.get(""))}


def _share_rows(release: Release, live: Version | None) -> Iterator[dict[str, Any]]:
    """Only threads that could have got either side, so that chance alone divides them."""
    if release.candidate is None:
        return
    start = datetime.fromtimestamp(release.shares[0][0], UTC if settings.USE_TZ else None)
    found = figures.by_version(release.agent, release.scope, start, only_new_threads=True)
    for version in (release.candidate, live):
        yield {"version": version, "figures": _figures(found.get(version.label if version else ""))}


def _figures(found: figures.Figures | None) -> list[str]:
    if found is None:
        return ["0", *["-"] * 4]
    return [
        formatting.number(found.runs),
        formatting.number(found.failed),
        formatting.satisfaction(found.thumbs_up, found.thumbs_down),
        formatting.cost(round(found.micros / found.runs), found.unpriced),
        formatting.cost(found.micros, found.unpriced),
    ]


def was_published(version: Version) -> bool:
    published = Release.objects.filter(live=version) | Release.objects.filter(candidate=version)
    return published.exists()


def version_page(agent: type[Agent], version: Version) -> dict[str, Any]:
    # The release is read first, so that a change between the two reads makes the page's buttons stale.
    release = releases.current(version.agent, version.scope)
    live = releases.live_version(version.agent, version.scope)
    base = None if version == live else live
    found = list(warnings(agent, version))
    if version.based_on != (live.label if live else "") and not was_published(version):
        text = _("%s was published after this draft was begun. The differences below show what the draft would undo.")
        found.append({"text": text % name_of(live)})
    models = [each.model if each and each.model else _("As in the code") for each in (base, version)]
    return {
        "version": version,
        "release": release,
        "is_live": version == live,
        "warnings": found,
        "base": name_of(base),
        "diff": diff.marked(text_of(agent, base), text_of(agent, version)),
        "facts": [
            (_("Agent"), version.agent),
            (_("Scope"), version.scope),
            (_("Model"), " → ".join(dict.fromkeys(models))),
            (_("Author"), version.created_by and version.created_by.get_username()),
            (_("Created"), version.created_at),
            (_("Note"), version.note),
        ],
    }
