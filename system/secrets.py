"""Keeping passwords and signatures out of messages."""

import re
from collections.abc import Sequence

_PASSWORD = re.compile(r"://[^/\s:@]*(:[^/\s]*@)")
_WEB_URL = re.compile(r"https?://\S+|url: /\S+")
_SIGNED = re.compile(
    r"([?&][\w.-]*(?:signature|sig|token|credential|password|secret|key|keyid)=)[^&\s\"']*[^&\s\"':]",
    re.IGNORECASE,
)


def redact(text: str, secrets: Sequence[str] = ()) -> str:
    """The text without these secrets, or any password or signature that a URL in it holds."""
    for secret in secrets:
        text = text.replace(secret, "***").replace(repr(secret)[1:-1], "***")
    for password in sorted(_PASSWORD.findall(text), key=len, reverse=True):
        text = text.replace(password, ":***@")  # A library may repeat it without the scheme.
    # Elsewhere than on the web, "?key=1" is part of a name.
    return _WEB_URL.sub(lambda url: _SIGNED.sub(r"\1***", url[0]), text)
