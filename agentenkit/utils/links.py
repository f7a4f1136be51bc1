def safe_link(url: str) -> str:
    """`url` if it is a web address or an absolute path, and otherwise "", so that no `javascript:` becomes a link."""
    return url if url.lower().startswith(("https://", "http://", "/")) else ""
