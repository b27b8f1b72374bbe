"""The storage interface: all that a backend has to supply, and the outcome of each call."""

import io
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Protocol

from tfvfs._system import paths
from tfvfs._system.buffers import filled
from tfvfs.filesystems._contract.errors import as_status
from tfvfs.status import AbortedError, Code, UnimplementedError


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


PEEK_BYTES = 16 << 10
_PIECE_BYTES = 16 << 20


class Reader:
    """Reads at any offset, from many threads. A read is short only at the end of the file."""

    stat: FileStatistics
    seekable = True

    def read_into(self, offset: int, view: memoryview) -> int:
        raise NotImplementedError

    def read(self, offset: int, size: int) -> bytes:
        """``size`` bytes, or all that are left if it is negative."""
        size = self.available(offset, size)
        return filled(size, lambda view: self.read_into(offset, view)) if size else b""

    def peek(self, offset: int, size: int) -> tuple[int, bytes | memoryview]:
        """Some bytes that are cheap to get and include ``offset``, and where they start.

        ``size`` of them are about to be read, which is below ``PEEK_BYTES``.
        """
        return offset, self.read(offset, PEEK_BYTES)

    def pieces(self, offset: int, size: int) -> Generator[memoryview, None, None]:
        """A range in order, in bounded memory. A cache fetches ahead, up to the range's end."""
        end = offset + size
        while offset < end and (data := self.read(offset, min(end - offset, _PIECE_BYTES))):
            yield memoryview(data)
            offset += len(data)

    def region(self) -> memoryview:
        """The whole file, read-only."""
        return memoryview(self.read(0, -1))

    def size(self) -> int:
        return self.stat.length

    def available(self, offset: int, size: int) -> int:
        left = max(self.stat.length - offset, 0)
        return left if size < 0 else min(size, left)

    def close(self) -> None:
        pass


class BytesReader(Reader):
    """A file that is already in memory."""

    def __init__(self, data: bytes, stat: FileStatistics) -> None:
        self._data = data
        self.stat = stat

    def read_into(self, offset: int, view: memoryview) -> int:
        source = memoryview(self._data)[offset : offset + len(view)]
        view[: len(source)] = source
        return len(source)

    def read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + self.available(offset, size)]

    def peek(self, offset: int, size: int) -> tuple[int, bytes]:
        return 0, self._data


if TYPE_CHECKING:
    from tfvfs.filesystems._files.staging import Sink
    from tfvfs.filesystems._layers.backoff import RetryPolicy


class Writer:
    """The new content of one file. One thread uses it at a time."""

    def write(self, data: memoryview) -> None:
        """Takes all of ``data``, or raises. The caller reuses the memory afterwards."""
        raise NotImplementedError(f"{type(self).__name__} has no write method")

    def commit(self) -> str | None:
        """Publishes the content durably, and returns its signature if that is known.

        After UNAVAILABLE or DEADLINE_EXCEEDED it may be called again.
        """
        raise NotImplementedError(f"{type(self).__name__} has no commit method")

    def abort(self) -> None:
        """Drops the content and all that was staged for it. Also follows a failed commit."""
        raise NotImplementedError(f"{type(self).__name__} has no abort method")


class Driver:
    """A backend. ``stat``, ``list`` and ``read`` make a read-only one; four more make it write.

    A path is the URI without ``scheme://``, as ``resolve`` returns it; the root is ``""``.
    Every method may be called from many threads at once.

    A driver does not guard: by the time of a change, the layers above have checked that the
    parent exists and that the path is of the right kind. Nor does it retry, cache or word its
    errors. It raises a ``StatusError``, a built-in such as ``FileNotFoundError``, or its
    backend's own exception for ``classify`` to sort.

    The keyword parameters of ``__init__`` are the scheme's options. One named ``scheme`` is
    given the scheme that the driver serves.
    """

    api_version: int = 1
    """The version of this interface that the driver was written for. Unstated, it stays 1."""

    schemes: Sequence[str] = ()
    """The schemes that it serves when its module is loaded as a plugin."""

    capabilities: Capabilities = Capabilities()

    # Required.

    def stat(self, path: str) -> FileStatistics:
        """The file or directory at ``path``, or NOT_FOUND. The root is a directory."""
        raise NotImplementedError(f"{type(self).__name__} has no stat method")

    def list(self, path: str, prefix: str) -> Iterable[Entry]:
        """The children of a directory, in any order. NOT_FOUND or nothing if it is not one.

        Only names that start with ``prefix`` are wanted; a driver may return the others too.
        """
        raise NotImplementedError(f"{type(self).__name__} has no list method")

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        """``length`` bytes from ``offset``, fewer only at the end. NOT_FOUND if no file is there.

        A driver may ignore ``condition``: versions are compared above it in any case. Honouring
        it saves a download, and allows the answer None, for "unchanged".
        """
        raise NotImplementedError(f"{type(self).__name__} has no read method")

    # Required of a driver that writes.

    def open_write(self, path: str, condition: Condition) -> Writer:
        """A writer whose ``commit`` creates or replaces the file.

        ``condition`` holds only what the driver's capabilities say that it honours.
        """
        raise UnimplementedError("this scheme is read-only")

    def delete(self, path: str) -> None:
        """Deletes a file. A missing one may be NOT_FOUND or no error."""
        raise UnimplementedError("this scheme is read-only")

    def make_dir(self, path: str) -> None:
        """Makes one empty directory."""
        raise UnimplementedError("this scheme is read-only")

    def remove_dir(self, path: str) -> None:
        """Removes one empty directory."""
        raise UnimplementedError("this scheme is read-only")

    # Optional fast paths. UNIMPLEMENTED, raised before any change, selects the general way.

    def rename(self, source: str, target: str) -> None:
        """Moves a file, replacing the target."""
        raise UnimplementedError("no fast rename")

    def copy(self, source: str, target: str, stat: FileStatistics) -> None:
        """Copies the version of ``source`` that ``stat`` describes, replacing the target."""
        raise UnimplementedError("no fast copy")

    def open_append(self, path: str, stat: FileStatistics) -> Writer:
        """A writer that starts with the version that ``stat`` describes, and replaces only it."""
        raise UnimplementedError("no fast append")

    def list_keys(self, path: str) -> Iterable[str]:
        """Object stores: the literal path of every key that starts with ``path + "/"``."""
        raise UnimplementedError("no flat listing")

    def delete_keys(self, paths: Sequence[str]) -> Mapping[str, Exception]:
        """Goes with ``list_keys``: deletes up to 1,000 of them, and returns those that failed."""
        raise UnimplementedError("no bulk delete")

    # Optional.

    def classify(self, error: Exception) -> Code | None:
        """The code of a backend's exception. None leaves it to the rules for built-ins.

        UNAVAILABLE and DEADLINE_EXCEEDED are retried.
        """
        return None

    def resolve(self, path: str) -> str:
        """The one spelling of a path that the other methods get."""
        if self.capabilities.object_store:
            return path.rstrip("/")
        return paths.clean("/" + path).lstrip("/")

    def store_id(self) -> str | None:
        """Tells this store from every other on the machine, as an endpoint does. Without one, its
        blocks are not kept on disk, where another store's could be taken for them."""
        return None

    def after_fork(self) -> None:
        """Called in a forked child: forget the parent's connections, locks and threads."""

    def __getstate__(self) -> object:
        attached = ("_retry_policy", "_count_request", "_secrets")  # They belong to one Env.
        return {name: value for name, value in vars(self).items() if name not in attached}

    # Hooks for the built-in drivers and layers. They are not part of the plugin API.

    _direct = False  # Nothing that it does is worth a retry or a count, so it gets no layers.
    _secrets: tuple[str, ...] = ()
    _retry_policy: "RetryPolicy | None" = None
    _count_request: "Callable[[str], None] | None" = None
    _counts_requests = False  # It calls that itself, as one call may be several requests.

    def _open_reader(self, path: str, fresh: bool) -> "Reader":
        """The newest version of a file; with ``fresh``, whatever trust is configured."""
        from tfvfs.filesystems._contract.fetching import RangeReader

        return RangeReader(self, path)

    def _open_in_place(self, path: str, truncate: bool) -> "Sink | None":
        """A file whose every write is seen at once, where the backend has such files."""
        return None

    def _rename_directory(self, source: str, target: str) -> None:
        """Moves a whole tree at once. UNIMPLEMENTED selects moving it file by file."""
        raise UnimplementedError("no directory rename")

    def _stat_link(self, path: str) -> FileStatistics:
        """``stat`` that takes a symbolic link for a file. Only its parent's listing shows one."""
        try:
            stat = self.stat(path)
        except Exception as error:  # A link may lead nowhere.
            if as_status(self, error).code is Code.NOT_FOUND and _is_listed_link(self, path):
                return FileStatistics()
            raise
        return FileStatistics() if stat.is_directory and _is_listed_link(self, path) else stat

    def _is_directory(self, path: str) -> bool | None:
        """``stat(path).is_directory``, False if missing. None unless it is cheaper than that."""
        return None

    def _is_root(self, path: str) -> bool:
        return "/" not in path if self.capabilities.buckets else not path

    def _server(self, path: str) -> str:
        """Tells apart the servers of a driver that has several, of which one may be down."""
        return ""

    def _same_file(self, a: str, b: str) -> bool:
        return a == b

    def _delete_version(self, path: str, stat: FileStatistics) -> None:
        """``delete``, but ABORTED if the backend can tell that the file is no longer ``stat``."""
        self.delete(path)


def _is_listed_link(driver: Driver, path: str) -> bool:
    if driver._is_root(path):
        return False
    name = path.rpartition("/")[2]
    try:
        return any(e.is_link and e.name == name for e in driver.list(paths.parent(path), name))
    except Exception as error:
        status = as_status(driver, error)
        denied = status.code is Code.PERMISSION_DENIED and driver.capabilities.object_store
        if denied or isinstance(status, FileNotFoundError | NotADirectoryError):
            return False
        raise


def changed() -> AbortedError:
    return AbortedError("the file was replaced or deleted after it was opened; open it again")


_MEMORY_LIMIT = 16 << 20


class SpooledWriter(Writer):
    """Gathers the content, in a temporary file once it passes 16 MiB, and then publishes it.

    ``publish`` gets a binary file at its start, and may return the new signature.
    """

    def __init__(self, publish: Callable[[IO[bytes]], str | None]) -> None:
        self._publish = publish
        self._spool: io.BytesIO | io.FileIO = io.BytesIO()

    def write(self, data: memoryview) -> None:
        spool = self._spool
        if isinstance(spool, io.BytesIO) and spool.tell() + len(data) > _MEMORY_LIMIT:
            import tempfile

            # Unbuffered, so that a forked child has nothing to flush into the parent's file.
            self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self.write(spool.getbuffer())
        while data:
            data = data[self._spool.write(data) :]

    def commit(self) -> str | None:
        # Each attempt gets a file of its own: many clients close the one that they upload.
        file: IO[bytes]
        if isinstance(self._spool, io.BytesIO):
            file = io.BytesIO(self._spool.getvalue())
        else:
            self._spool.seek(0)
            file = open(self._spool.fileno(), "rb", closefd=False)  # noqa: SIM115
        with file:
            signature = self._publish(file)
        self._spool.close()
        return signature if isinstance(signature, str) else None

    def abort(self) -> None:
        self._spool.close()
