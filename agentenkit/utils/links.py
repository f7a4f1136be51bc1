import re

# A browser takes "//" and "/\" for the start of another site's address, also with tabs or line breaks between the two.
SAFE_START = re.compile(r"https?://|/(?![\t\r\n]*[/\\])", re.IGNORECASE | re.ASCII)


def safe_link(url: str) -> str:
    """`url` if it is a web address or an absolute path, and otherwise "", so that no `javascript:` becomes a link."""
    return url if SAFE_START.match(url) else ""
