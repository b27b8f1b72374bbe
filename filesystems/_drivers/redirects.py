"""Following an HTTP redirect without handing a secret to another origin."""

import contextlib
import urllib.request
from collections.abc import AsyncIterator, Mapping
from typing import Any

import aiohttp
import yarl

from tfvfs.filesystems._drivers.urls import HARMLESS_HEADERS, escaped, is_same_origin
from tfvfs.status import FailedPreconditionError

_REDIRECTS = (301, 302, 303, 307, 308)
_HOPS = 10
_HARMLESS_OPTIONS = ("auto_decompress", "proxy", "proxy_auth", "ssl", "timeout")


def proxy_for(url: yarl.URL) -> str | None:
    """The one that ``https_proxy`` and its like name. aiohttp's own way would also send the logins
    of ``.netrc``."""
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@contextlib.asynccontextmanager
async def get(
    session: aiohttp.ClientSession, url: yarl.URL, headers: Mapping[str, str], **options: Any
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Once it has left the first origin, it goes on in a session that has no login, cookie or
    header of the user's."""
    first, is_away = url, False
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(_HOPS):
            hop = {"proxy": proxy_for(url), **options, "allow_redirects": False}
            async with session.get(url, headers=headers, **hop) as response:
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    yield response
                    return
                url = _destination(response)
            options.pop("params", None)
            if not is_away and is_same_origin(str(first), str(url)):
                if first.user and not url.user:
                    url = url.with_user(first.user).with_password(first.password)
            elif not is_away:
                bare = aiohttp.ClientSession(
                    connector=session.connector, connector_owner=False, trust_env=session.trust_env
                )
                session, is_away = await stack.enter_async_context(bare), True
                headers = {k: v for k, v in headers.items() if k.lower() in HARMLESS_HEADERS}
                options = {k: v for k, v in options.items() if k in _HARMLESS_OPTIONS}
    raise FailedPreconditionError(f"the server redirects more than {_HOPS} times")


def _destination(response: aiohttp.ClientResponse) -> yarl.URL:
    """As it is spelt, since a signed URL is valid in one spelling only. But a careless server
    redirects to a name with a space in it."""
    try:
        url = response.url.join(yarl.URL(response.headers["Location"], encoded=True))
        if url.scheme in ("http", "https") and url.host:
            origin = f"{url.scheme}://{url.raw_authority}"
            return yarl.URL(origin + escaped(url.raw_path_qs), encoded=True)
    except ValueError:
        pass
    raise FailedPreconditionError("the server redirects to something that is no HTTP URL")
