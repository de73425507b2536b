"""Checking that a URL names a server."""

from contextlib import suppress
from urllib.parse import SplitResult, urlsplit


def split_server_url(url: str) -> SplitResult | None:
    """Return the URL's parts, or None if it has no host or a bad port."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0:
            return parts
    return None
