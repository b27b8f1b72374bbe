"""Who may read a file, so that a copy or a replacement is never open to more."""

from collections.abc import Callable
from typing import IO

from tfvfs.filesystems import Access, SpooledWriter

_OWNER = 0o7700


def narrowed(own: Access, limit: Access | None) -> int:
    """The mode of ``own``, without the rights of those who may not read a file with ``limit``."""
    if limit is None or limit.is_public:
        return own.mode
    same_group = limit.group is not None and own.group == limit.group
    if limit.acl and not (same_group and own.acl == limit.acl):
        return own.mode & _OWNER
    group, others = (0o7 if bits & 0o4 else bits & 0o1 for bits in (limit.mode >> 3, limit.mode))
    # With another group, or with an ACL's users behind the group's bits, anybody may be in either.
    if not same_group or own.acl != limit.acl:
        group = others = group & others
    return own.mode & (_OWNER | group << 3 | others)


class PermittingWriter(SpooledWriter):
    """``publish`` is also given the arguments of ``permit``."""

    def __init__(
        self, publish: Callable[[IO[bytes], Access | None, Access | None], str | None]
    ) -> None:
        rights: list[Access | None] = [None, None]
        self._rights = rights
        super().__init__(lambda content: publish(content, *rights))

    def permit(self, like: Access | None, limit: Access | None) -> None:
        self._rights[:] = like, limit
