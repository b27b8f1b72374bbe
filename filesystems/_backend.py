"""Backend: the few calls that a driver is folded into. Layers and the contract see only these.

A variant of a call is a field of its options. One that the driver lacks is UNIMPLEMENTED, before
any change. Every failure is a StatusError, also from a Reader, a Writer or a Body.
"""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tfvfs.filesystems._driver import (
    ALWAYS,
    Access,
    Capabilities,
    Checker,
    Chunk,
    Condition,
    FileStatistics,
    Guarding,
    Page,
    Reader,
    Writer,
)
from tfvfs.status import StatusError


class Look(enum.Enum):
    """What ``stat`` is to find out."""

    FILE = enum.auto()
    LINK = enum.auto()
    """The same, with a symbolic link taken for a file."""
    KIND = enum.auto()
    """Only ``is_directory``, which is also False if nothing is there."""


class Move(enum.Enum):
    FILE = enum.auto()
    STAGED = enum.auto()
    """A file that was written to take the target's place."""
    TREE = enum.auto()


class Way(enum.Enum):
    """How a writer starts."""

    NEW = enum.auto()
    LIKE = enum.auto()
    """Empty, with the attributes of the version ``stat`` of ``source``."""
    REWRITE = enum.auto()
    """Empty, with the attributes of the version ``stat``, and it replaces only that."""
    APPEND = enum.auto()
    """With the content of the version ``stat``, and it replaces only that."""
    AT_THE_END = enum.auto()
    """In the file itself, so each write is seen at once."""
    TRUNCATED = enum.auto()
    """In the file itself, which is emptied first."""

    @property
    def is_in_place(self) -> bool:
        return self in (Way.AT_THE_END, Way.TRUNCATED)


@dataclass(frozen=True, slots=True)
class Writing:
    """The options of ``write``. ``like`` and ``limit`` are as for ``Writer.permit``."""

    condition: Condition = ALWAYS
    way: Way = Way.NEW
    stat: FileStatistics | None = None
    source: str = ""
    like: Access | None = None
    limit: Access | None = None
    attributes: Mapping[str, str] | None = None


@dataclass(frozen=True, slots=True)
class Opening:
    """The options of ``open``."""

    fresh: bool = False
    """Ask the store for the newest version, whatever ``revalidate_after`` says."""
    version: FileStatistics | None = None
    """The version that is wanted. A handle may have a newer one, so the caller compares."""
    or_older: bool = False
    """As in a Condition."""
    by_handle: bool = False
    """Only a handle of the driver's own will do."""
    start: Chunk | None = None
    """What ``read_batch`` has just given for the newest version, which saves the request."""


class Piece(NamedTuple):
    """One read of a batch: a range inside the version ``stat``, or without that of the newest."""

    path: str
    offset: int
    length: int
    stat: FileStatistics | None = None
    or_older: bool = False


Answer = Chunk | StatusError | None
"""For a Piece. A Chunk has all its bytes. With None, the caller has to go the ordinary way."""


class Unmounted(str):
    """A path as the driver spells it, which a mount passes on as it is."""


class Facts(Protocol):
    """What a driver knows about its store. Each but the last is the ``Driver`` method of that name.
    Layers share one such object, and do not pass these questions on."""

    @property
    def capabilities(self) -> Capabilities: ...
    def resolve(self, path: str) -> str: ...
    def is_root(self, path: str) -> bool: ...
    def same_file(self, a: str, b: str) -> bool: ...
    def server(self, path: str) -> str: ...
    def store_id(self) -> str | None: ...
    def os_path(self, path: str) -> str | None: ...
    def honours(self, path: str, condition: Condition) -> bool: ...
    def checksum(self, stat: FileStatistics) -> str | None: ...
    def checks_transfers(self) -> Guarding: ...
    def download_checker(self, path: str, stat: FileStatistics) -> Checker | None: ...
    def object_attributes(self, path: str, stat: FileStatistics) -> dict[str, str]: ...
    def stat_version(self, path: str, version_id: str) -> FileStatistics: ...
    def signed_url(self, path: str, seconds: int, method: str) -> str: ...
    def bucket_names(self) -> list[str]: ...
    def unmounted(self, path: str) -> tuple["Facts", Unmounted]: ...


class Backend(Protocol):
    """``Driver`` states the outcome of each call."""

    facts: Facts

    def stat(self, path: str, look: Look = Look.FILE) -> FileStatistics: ...

    def list(self, path: str, prefix: str, token: object, flat: bool = False) -> Page: ...

    def access(self, path: str) -> Access | None: ...

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None: ...

    def read_batch(self, pieces: Sequence[Piece]) -> Sequence[Answer]:
        """An answer for each, or none at all if the driver's files are read by handles."""

    def open(self, path: str, options: Opening) -> Reader:
        """UNIMPLEMENTED if there is neither a handle nor a cache, and only ``read`` is left."""

    def write(self, path: str, options: Writing) -> Writer: ...

    def keep(self, path: str, stat: FileStatistics, content: Callable[[], bytes]) -> None:
        """Offers a cache a version that was just written."""

    def copy(self, source: str, target: str, stat: FileStatistics) -> str | None: ...

    def move(self, source: str, target: str, what: Move = Move.FILE) -> None: ...

    def delete(self, path: str, version: FileStatistics | None = None) -> None: ...

    def delete_many(self, paths: Sequence[str]) -> Mapping[str, StatusError]: ...

    def make_dir(self, path: str, limit: Access | None = None) -> None:
        """With ``limit``, the directory is restricted to that, also if it exists."""

    def remove_dir(self, path: str) -> None: ...
