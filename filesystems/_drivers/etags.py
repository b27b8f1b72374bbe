"""Which ETags are signatures. Some servers give an empty one, or the same for every file."""

from tfvfs.filesystems._drivers.recent import Recent

_MD5_OF_NOTHING = "d41d8cd98f00b204e9800998ecf8427e"
_REMEMBERED = 4096


def is_telling(etag: str, length: int) -> bool:
    """Whether it could be this file's own. A weak one does not vouch for the bytes."""
    text = etag.strip('" ')
    digest = text[:32] if text[32:33] in ("", "-") else text
    repeats = len(digest) == 32 and digest in (digest + digest)[1:-1]  # As 32 zeros do.
    is_placeholder = repeats or not text.strip("0-") or (digest == _MD5_OF_NOTHING and length > 0)
    return not (is_placeholder or etag.startswith("W/"))


class ETags:
    """Those of one store. One that has stood for two lengths is never believed again."""

    def __init__(self) -> None:
        self._lengths = Recent[str, int](_REMEMBERED)
        self._constant: set[str] = set()

    def count_constant(self) -> int:
        return len(self._constant)

    def signature(self, etag: str | None, length: int) -> str | None:
        if not (etag and is_telling(etag, length)):
            return None
        if self._lengths.get(etag, length) != length:
            self._constant.add(etag)
        self._lengths.put(etag, length)
        return None if etag in self._constant else etag
