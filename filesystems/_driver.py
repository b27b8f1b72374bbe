"""The storage interface: all that a backend has to supply, and the outcome of each call."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from tfvfs._system import filled, parallel_map, paths
from tfvfs.filesystems._context import DriverContext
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
    """One child of a directory, as a listing gives it.

    For a symbolic link, ``is_directory`` describes what it leads to. ``is_special`` marks a pipe, a
    socket or a device. A driver sets ``stat`` where its listing tells that much.
    """

    name: str
    is_directory: bool = False
    is_link: bool = False
    is_special: bool = False
    """A pipe, a socket or a device: copying a tree leaves it out."""
    stat: FileStatistics | None = None
    """What ``stat`` would give. A driver sets it where its listing tells that much."""


@dataclass(frozen=True, slots=True)
class Page:
    """Part of a listing. ``token`` asks for the next part, and is None after the last."""

    entries: Sequence[Entry] = ()
    token: object = None


@dataclass(frozen=True, slots=True)
class Condition:
    """What a read or a write expects to find. At most one field is set.

    ``if_match``: the file must have this signature, or the call is ABORTED. ``if_none_match``: a
    read may answer None if the file still has this signature. ``if_absent``: a write is
    ALREADY_EXISTS if a file is there.
    """

    if_match: str | None = None
    """Only if the file has this signature; otherwise ABORTED."""

    if_none_match: str | None = None
    """Reads: if the file still has this signature, the driver may answer None."""

    if_absent: bool = False
    """Writes: only if no file is there; otherwise ALREADY_EXISTS."""

    known: FileStatistics | None = field(default=None, compare=False, repr=False)
    """With ``if_none_match``: the rest of what is known of that version."""

    or_older: bool = field(default=False, compare=False, repr=False)
    """Reads with ``if_match``: a store that keeps old versions may answer from that one."""


class Read(NamedTuple):
    """One of a batch: the arguments of ``Driver.read``."""

    path: str
    offset: int
    length: int
    condition: Condition


@dataclass(frozen=True, slots=True)
class Access:
    """Who may use a file or a directory: its mode bits, and what else the store has of these."""

    mode: int
    owner: int | None = None
    group: int | None = None
    acl: bytes | None = None

    @property
    def is_public(self) -> bool:
        """Whether everybody may read."""
        return self.acl is None and self.mode & 0o044 == 0o044

    def portable(self) -> "Access":
        """What holds in a store with other users and groups."""
        return Access(self.mode & 0o700 if self.acl else self.mode)


class Checker(Protocol):
    """Compares the bytes of one version of a file with the checksum that its store gives."""

    def update(self, data: bytes | memoryview, /) -> None:
        """Takes the next bytes."""

    def is_damaged(self) -> bool | None:
        """Called after the last byte. None if the store turns out not to tell."""


Guarding = bool | Literal["uploads"] | None


class Body(Protocol):
    """Bytes that are still arriving."""

    def read(self, size: int, /) -> bytes:
        """Up to ``size`` bytes; none at the end."""

    def close(self) -> None:
        """Lets go of the connection."""


@dataclass(frozen=True, slots=True)
class Chunk:
    """The answer to a read: the bytes, and the statistics of the very version they are from.

    ``data`` is bytes, or a stream with ``read(size)`` and ``close()`` if they are still arriving.
    ``stat`` is required of a driver that declares ``conditional_reads``, and ignored otherwise.
    """

    data: bytes | Body
    stat: FileStatistics | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Capabilities:
    """What a driver promises, as in ``capabilities = Capabilities(atomic_writes=True)``. The
    conformance suite tests each promise.

    ``consistent_reads``: every change to a file changes its ``stat``. ``conditional_reads``:
    ``read`` reports the version that it read. ``atomic_writes``: content appears whole at
    ``commit``. ``exclusive_create`` and ``conditional_writes``: ``commit`` honours ``if_absent``
    and ``if_match``. ``best_effort_conditions``: it only looks at the file just before it writes.

    ``object_store``: keys are literal, and a prefix is a directory. ``no_empty_directories``: such
    a store keeps no markers. ``buckets``: a path starts with a bucket or a host. ``read_only``:
    every change is UNIMPLEMENTED. ``cacheable``: reads go through the block cache.

    ``local``: a call costs no request, so none is retried, counted or cached. ``survives_fork``: a
    forked child may go on using the driver. Without it, the child gets an error in place of a hang.
    """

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

    best_effort_conditions: bool = False
    """In place of those two, ``commit`` looks at the file just before it writes. Rivals take
    turns, as they do on a driver that declares none of the three."""
    no_empty_directories: bool = False
    """An object store that cannot keep a marker: a directory exists only while it has a file."""
    cacheable: bool = True
    """Reads go through the block cache. Turn off for a store that is as fast as memory."""
    local: bool = False
    """A call costs no request, as on a disk. None is retried, counted, cached or given a thread."""
    survives_fork: bool = True
    """Turn off if the client library hangs in a forked child, as gRPC's does."""


DIRECTORY = FileStatistics(is_directory=True)
ALWAYS = Condition()


class BufferBody:
    """A base class for a stream in ``Chunk.data`` that can also fill a buffer, saving a copy.

    tfvfs calls ``read_into`` only on a subclass of this. Another stream may have inherited a
    method of that name, which would bypass what its ``read`` does to the bytes.
    """

    def read_into(self, view: memoryview) -> int:
        """Fills some of ``view``, and returns the count; 0 at the end."""
        raise NotImplementedError


PEEK_BYTES = 16 << 10
_PIECE_BYTES = 16 << 20


class Reader:
    """One version of one file, which many threads read at any offset.

    A subclass sets ``stat`` and writes ``read_into``, which is short only at the end of the file.
    """

    stat: FileStatistics
    seekable = True
    is_confirmed = False
    """Whether all of it has been found to match its store's checksum."""

    def read_into(self, offset: int, view: memoryview) -> int:
        """Fills ``view`` from ``offset``, and gives the count, which is short only at the end of
        the file."""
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

    def read_ranges(self, ranges: Sequence[tuple[int, memoryview]]) -> None:
        """Fills each view from its offset. They are in order, and lie within the file."""
        steps = [
            (offset + start, view[start : start + _PIECE_BYTES])
            for offset, view in ranges
            for start in range(0, len(view), _PIECE_BYTES)
        ]

        def fill(step: tuple[int, memoryview]) -> None:
            if self.read_into(*step) < len(step[1]):
                raise AbortedError("the file was cut short after it was opened; open it again")

        is_large = sum(len(view) for _, view in steps) > _PIECE_BYTES
        list(parallel_map(fill, steps, 4) if is_large else map(fill, steps))

    def region(self) -> memoryview:
        """The whole file, read-only."""
        return memoryview(self.read(0, -1))

    def size(self) -> int:
        """The length of the file."""
        return self.stat.length

    def available(self, offset: int, size: int) -> int:
        """How many of ``size`` bytes from ``offset`` the file has. A negative size asks for all."""
        left = max(self.stat.length - offset, 0)
        return left if size < 0 else min(size, left)

    def close(self) -> None:
        """Lets go of the handle."""
        pass


class Writer:
    """The new content of one file, as a driver's ``open_write`` gives it. A subclass writes
    ``write``, ``commit`` and ``abort``. One thread uses it at a time.

    One from ``open_in_place`` sets ``start`` to the length of the file before its first write.
    """

    start = 0

    def sync(self) -> None:
        """For ``open_in_place``: makes what was written durable. The writer stays open."""
        raise NotImplementedError(f"{type(self).__name__} has no sync method")

    def permit(self, like: Access | None, limit: Access | None) -> None:
        """For a driver that has ``access_rights``, before the first write. The file is to have the
        rights ``like``, in place of those of a file that it replaces, and at most ``limit``."""

    def write(self, data: memoryview) -> None:
        """Takes all of ``data``, or raises. The caller reuses the memory afterwards.

        It is never repeated on the same writer. If the first one is UNAVAILABLE or
        DEADLINE_EXCEEDED, the writer is aborted and a new one is tried. A later one fails the file.
        """
        raise NotImplementedError(f"{type(self).__name__} has no write method")

    def read_back(self, offset: int, size: int) -> bytes:
        """That much of what was written, for a program that goes back to change it. The writer is
        then aborted, and another is opened. UNIMPLEMENTED once the bytes have left."""
        raise UnimplementedError("what was written cannot be read back")

    def commit(self) -> str | None:
        """Publishes the content durably, and returns its signature if that is known.

        After UNAVAILABLE or DEADLINE_EXCEEDED it may be called again. The first call may have
        landed all the same, and the second must then leave the file whole.
        """
        raise NotImplementedError(f"{type(self).__name__} has no commit method")

    def abort(self) -> None:
        """Drops all that was staged. It also follows a commit that failed, or that landed and
        lost its reply, so it never touches the file itself."""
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

    A subclass may set these attributes:

    - ``schemes``: those that it serves when its module is loaded as a plugin.
    - ``capabilities``: what it promises. It may assign new ones at any time, if it finds that its
      server breaks a promise.
    - ``counts_requests``: it calls ``count_request`` itself. Otherwise each call counts as one
      request.
    """

    schemes: Sequence[str] = ()
    capabilities: Capabilities = Capabilities()
    counts_requests = False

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
        """Makes one empty directory. One that exists keeps its content, and may be
        ALREADY_EXISTS."""
        raise UnimplementedError("this scheme is read-only")

    def remove_dir(self, path: str) -> None:
        """Removes one empty directory. Another client may just have put a file in it: that is
        FAILED_PRECONDITION, and the file stays. An object store deletes the marker alone."""
        raise UnimplementedError("this scheme is read-only")

    # Optional fast paths. UNIMPLEMENTED, raised before any change, selects the general way.

    def rename(self, source: str, target: str) -> None:
        """Moves a file, and replaces the target in one step. After a lost reply it is called
        again, so a missing source is NOT_FOUND and leaves the target alone."""
        raise UnimplementedError("no fast rename")

    def copy(self, source: str, target: str, stat: FileStatistics) -> str | None:
        """Copies the version of ``source`` that ``stat`` describes, replacing the target.
        It returns the copy's signature, if it knows that."""
        raise UnimplementedError("no fast copy")

    def open_append(self, path: str, stat: FileStatistics) -> Writer:
        """A writer that starts with the version that ``stat`` describes, and replaces only it."""
        raise UnimplementedError("no fast append")

    def delete_keys(self, paths: Sequence[str]) -> Mapping[str, Exception]:
        """Deletes up to 1,000 keys from ``walk_page``. Returns the failures."""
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

    @classmethod
    def describe(cls, options: Mapping[str, object]) -> str:
        """A line for ``tfvfs plugins`` on how the driver would work with these options."""
        return ""

    def attach(self, context: DriverContext) -> None:
        """Called once, before any other method."""

    def close(self) -> None:
        """Lets go of connections and threads. ``Env.close`` calls it."""

    def list_page(self, path: str, prefix: str, token: object) -> Page:
        """``list``, a page at a time; ``token`` is None at first. A page that fails is asked for
        again. A driver that has this method needs no ``list``."""
        raise UnimplementedError("no listing in pages")

    def walk_page(self, path: str, prefix: str, token: object) -> Page:
        """Object stores: a page of all the keys under ``path``, however deep they lie.

        An entry's name is the rest of its key after ``path/``. That of a directory's marker keeps
        its final slash, and that of the marker of ``path`` itself is empty.
        """
        raise UnimplementedError("no flat listing")

    def read_batch(self, reads: Sequence[Read]) -> Sequence[Chunk | None]:
        """``read`` for each of many ranges of up to 1 MiB, at once, each with bytes and a ``stat``.
        Give None where anything is unusual, such as an error: ``read`` is then called for it."""
        raise UnimplementedError("no batches")

    def stat_link(self, path: str) -> FileStatistics:
        """``stat`` that takes a symbolic link for a file. Without it, the parent is listed."""
        raise UnimplementedError("no stat of a link")

    def is_directory(self, path: str) -> bool | None:
        """``stat(path).is_directory``, False if missing. None unless it is cheaper than that.

        A read-only driver is asked only after a read has found no file.
        """
        return None

    def open_read(self, path: str) -> Reader | None:
        """A handle on the newest version of a file, which takes the place of ``read``, of its
        retries and of the block cache. None selects those."""
        return None

    def open_in_place(self, path: str, truncate: bool) -> Writer | None:
        """A writer that adds to the end of the file, whose every write is seen at once. Its
        ``commit`` and its ``abort`` both only close it. None selects ``open_write``."""
        return None

    def open_rewrite(self, path: str, stat: FileStatistics) -> Writer:
        """An empty writer that replaces only the version ``stat``, and keeps what the store knows
        of the file besides its bytes, such as a content type. Where ``open_append`` is
        UNIMPLEMENTED, appending uses this. UNIMPLEMENTED selects ``open_write``."""
        raise UnimplementedError("no rewrite")

    def open_like(
        self, source: str, stat: FileStatistics, target: str, condition: Condition
    ) -> Writer:
        """``open_write``, for a file that keeps what the store knows of that version of ``source``.
        Where ``copy`` is UNIMPLEMENTED, copying uses this. UNIMPLEMENTED selects ``open_write``."""
        raise UnimplementedError("no attributes to keep")

    def open_with_attributes(
        self, path: str, condition: Condition, attributes: Mapping[str, str]
    ) -> Writer:
        """``open_write``, for a file with these attributes, as ``Env.open`` takes them."""
        raise UnimplementedError("this store keeps no attributes, such as a content type")

    def object_attributes(self, path: str, stat: FileStatistics) -> Mapping[str, str]:
        """The attributes of that version of a file. ABORTED if it has gone."""
        raise UnimplementedError("this store keeps no attributes, such as a content type")

    def stat_version(self, path: str, version_id: str) -> FileStatistics:
        """``stat`` of one version of a file, which ``read`` then gives under ``or_older``."""
        raise UnimplementedError("this store has no ids for versions")

    def signed_url(self, path: str, seconds: int, method: str) -> str:
        """A URL with which anybody may make that request, GET or PUT, for so long."""
        raise UnimplementedError("this store signs no URLs")

    def bucket_names(self) -> Iterable[str]:
        """The names of the user's buckets."""
        raise UnimplementedError("this store lists no buckets")

    def checksum(self, stat: FileStatistics) -> str | None:
        """What a file's statistics tell of its content: its MD5 in hex, or any other text that
        only files of the same content share. It spares ``sync`` a download. It makes no request."""
        return None

    def delete_version(self, path: str, stat: FileStatistics) -> None:
        """``delete``, but ABORTED if the file is no longer the version that ``stat`` describes.

        UNIMPLEMENTED selects a ``stat`` and then a ``delete``.
        """
        raise UnimplementedError("no conditional delete")

    def rename_dir(self, source: str, target: str) -> None:
        """Moves a whole tree at once, to a name that is free or an empty directory.
        UNIMPLEMENTED selects moving it file by file."""
        raise UnimplementedError("no directory rename")

    def honours(self, path: str, condition: Condition) -> bool:
        """Whether a commit at ``path`` keeps this condition in a race. If not, writers take turns.

        Override it if the capabilities alone cannot say, as when it depends on the mount.
        """
        promises = self.capabilities
        return promises.exclusive_create if condition.if_absent else promises.conditional_writes

    def promote(self, staged: str, target: str) -> None:
        """``rename``, for a file that was written to take the target's place. Override it if a
        write does something that a rename does not, such as following a link."""
        self.rename(staged, target)

    def access_rights(self, path: str) -> Access | None:
        """Who may use what is at ``path``. None if nothing is there, or the store has no modes."""
        return None

    def restrict_directory(self, path: str, limit: Access) -> None:
        """Takes from a new directory the rights that ``limit`` does not give."""

    def checks_transfers(self) -> Guarding:
        """Whether more than TCP guards the bytes on their way, as TLS does, or only in "uploads".
        If not, a move reads them twice, unless a checksum has confirmed them. With None it does so
        only where ``checksum`` has the form of an MD5, and is not theirs."""
        return None

    def download_checker(self, path: str, stat: FileStatistics) -> Checker | None:
        """For a download of all of that version. None if there is nothing to check."""
        return None

    def is_root(self, path: str) -> bool:
        """Whether it is the top of the store, or a bucket, which is never made or deleted."""
        return "/" not in path if self.capabilities.buckets else not path

    def os_path(self, path: str) -> str | None:
        """The name by which the operating system knows the file, if it does."""
        return None

    def same_file(self, a: str, b: str) -> bool:
        """Override this if two paths can name one file in a way that ``resolve`` cannot see."""
        return a == b

    def server(self, path: str) -> str:
        """Tells apart the servers of a driver that has several, of which one may be down."""
        return ""
