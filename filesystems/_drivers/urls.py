"""The spelling of a URL, and what may be sent to which."""

import functools
import re
import urllib.parse

HARMLESS_HEADERS = {
    *("accept", "accept-encoding", "cache-control", "connection", "content-length", "content-type"),
    *("depth", "host", "if-match", "if-none-match", "range", "user-agent"),
}
"""Any other may hold a secret, so it does not follow a redirect to another origin."""

_NEEDS_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})|[^\w%/?:@!$&'()*+,;=.~-]", re.ASCII)
_PORTS = {"http": 80, "https": 443}


def escaped(target: str) -> str:
    """Only what a URL cannot hold as it is."""
    escape = functools.partial(urllib.parse.quote, safe="", errors="surrogateescape")
    return _NEEDS_ESCAPE.sub(lambda found: escape(found[0]), target)


def is_same_origin(first: str, second: str) -> bool:
    """A move to HTTPS on the same host counts as that too."""
    old, new = (
        (url.hostname, url.scheme, url.port or _PORTS.get(url.scheme))
        for url in map(urllib.parse.urlsplit, (first, second))
    )
    return old == new or (old[1:] == ("http", 80) and new == (old[0], "https", 443))
