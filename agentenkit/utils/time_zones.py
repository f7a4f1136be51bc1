from zoneinfo import ZoneInfo


def zone_or_none(name: str) -> ZoneInfo | None:
    """None, for the site's own, if the name is no zone's, as that of a fixed offset."""
    try:
        return ZoneInfo(name)
    except (ValueError, LookupError):
        return None
