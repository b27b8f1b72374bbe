"""Taking a file's ``flock``, which dies with its process. On NFS, an exclusive one needs a
descriptor that may write."""

import contextlib
import fcntl


def try_lock(descriptor: int, shared: bool = False) -> bool | None:
    """False if another has the lock, and None on a mount that has no locks."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


def unlock(descriptor: int) -> None:
    """Closing is not enough: a child that was forked meanwhile shares the lock."""
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
