"""Reading and setting the owner, the mode and the POSIX ACL of a local file."""

import contextlib
import errno
import os
import stat as modes

from tfvfs.filesystems import Access
from tfvfs.filesystems._drivers.access import narrowed

_ACL = "system.posix_acl_access"
_NO_MODES = (errno.ENOSYS, errno.ENOTSUP, errno.EPERM, errno.EACCES)


def access_of(file: int | str) -> Access:
    found, acl = os.stat(file), None
    if hasattr(os, "getxattr"):
        with contextlib.suppress(OSError):
            acl = os.getxattr(file, _ACL)
    mode = modes.S_IMODE(found.st_mode)
    if modes.S_ISDIR(found.st_mode):  # Whoever may not enter a folder reads nothing in it.
        mode &= ~((~mode & 0o011) << 2)
    return Access(mode, found.st_uid, found.st_gid, acl)


def permit(file: int | str, like: Access | None, limit: Access | None) -> None:
    """Gives a new file the rights ``like``, as far as this user can, and at most ``limit``."""
    own = access_of(file)
    if like is None and limit is not None:
        if limit.acl:
            like = Access(limit.mode & 0o777 | 0o600, own.owner, limit.group, limit.acl)
        else:
            # As with cp, a program stays one, and a group keeps its file if we belong to it.
            runs = limit.mode & (own.mode & 0o444) >> 2
            is_for_its_group = not limit.is_public and limit.mode & 0o040
            group = limit.group if is_for_its_group else own.group
            like = Access(own.mode | runs, own.owner, group, own.acl)
    if like is None:
        return
    if (own.owner, own.group, own.acl) != (like.owner, like.group, like.acl):
        _set_mode(file, own.mode & 0o700)
        _set_owner_and_acl(file, own, like)
        own = access_of(file)
    mode = like.mode
    if (own.group, own.acl) != (like.group, like.acl):
        mode = narrowed(Access(mode, own.owner, own.group, own.acl), like)
    mode = narrowed(Access(mode, own.owner, own.group, own.acl), limit)
    if mode != own.mode:
        _set_mode(file, mode)


def _set_owner_and_acl(file: int | str, own: Access, like: Access) -> None:
    for owner, group in ((None, like.group), (like.owner, None)):
        with contextlib.suppress(OSError):  # Only root may give a file away.
            os.chown(file, -1 if owner is None else owner, -1 if group is None else group)
    if like.acl != own.acl:
        with contextlib.suppress(OSError):
            if like.acl:
                os.setxattr(file, _ACL, like.acl)
            else:  # It has inherited one from its folder.
                os.removexattr(file, _ACL)


def _set_mode(file: int | str, mode: int) -> None:
    try:
        os.chmod(file, mode)
    except OSError as error:  # A mount may have no mode bits.
        if error.errno not in _NO_MODES:
            raise
