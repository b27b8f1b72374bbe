"""The values that pass between a driver and the layers above it."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True)
class FileStatistics:
    """What ``stat`` knows about a path.

    A file's ``signature`` changes whenever its content does: an ETag, a generation or a hash.
    It is None for a directory, and where the backend has nothing that can be trusted.
    """

    length: int = 0
    mtime_nsec: int = 0
    is_directory: bool = False
    signature: str | None = None


@dataclass(frozen=True, slots=True)
class Entry:
    """One child of a directory. For a symbolic link, ``is_directory`` describes the target."""

    name: str
    is_directory: bool = False
    is_link: bool = False
    is_special: bool = False
    """A pipe, a socket or a device: copying a tree leaves it out."""


@dataclass(frozen=True, slots=True)
class Condition:
    """What a read or a write expects to find. At most one field is set."""

    if_match: str | None = None
    """Only if the file has this signature; otherwise ABORTED."""

    if_none_match: str | None = None
    """Reads: if the file still has this signature, the driver may answer None."""

    if_absent: bool = False
    """Writes: only if no file is there; otherwise ALREADY_EXISTS."""


class Body(Protocol):
    """Bytes that are still arriving."""

    def read(self, size: int, /) -> bytes:
        """Up to ``size`` bytes; none at the end."""

    def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Chunk:
    """The answer to a read: the bytes, and the statistics of the very version they are from.

    ``stat`` is required of a driver that declares ``conditional_reads``, and ignored otherwise.
    """

    data: bytes | Body
    stat: FileStatistics | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Capabilities:
    """What a driver promises. The conformance suite tests each promise."""

    read_only: bool = False
    """Every change is UNIMPLEMENTED. Implied by a driver that has no ``open_write``."""

    object_store: bool = False
    """Keys are literal, and a prefix with keys under it is a directory. Unless the scheme's
    option ``strict`` is set, a file may be written under a missing parent."""

    buckets: bool = False
    """The first part of a path names a bucket or a host, which is never created or deleted."""

    conditional_reads: bool = False
    """``read`` reports the version that it read. Otherwise each fetch is followed by a ``stat``."""

    consistent_reads: bool = False
    """Every change to a file changes its ``stat``, so a reader never mixes two versions."""

    atomic_writes: bool = False
    """A writer's content appears whole at ``commit``, or not at all."""

    exclusive_create: bool = False
    """``open_write`` honours ``if_absent`` at ``commit``, so mode "x" has one winner."""

    conditional_writes: bool = False
    """``open_write`` honours ``if_match`` at ``commit``, so no append is lost in a race."""

    cacheable: bool = True
    """Reads go through the block cache. Turn off for a store that is as fast as memory."""


DIRECTORY = FileStatistics(is_directory=True)
ALWAYS = Condition()


def same_version(a: FileStatistics, b: FileStatistics) -> bool:
    """Whether nothing shows that the file changed between two looks at it."""
    if a.is_directory or b.is_directory or a.length != b.length:
        return False
    if a.signature is not None and b.signature is not None:
        return a.signature == b.signature
    return a.mtime_nsec == b.mtime_nsec
