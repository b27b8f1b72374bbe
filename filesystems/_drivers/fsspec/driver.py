"""The driver for any fsspec backend. It calls only methods that take a name, never a pattern."""

import contextlib
import dataclasses
import functools
import inspect
import io
import itertools
import posixpath
import shutil
import stat as modes
import threading
import time
import urllib.parse
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, cast

from fsspec.archive import AbstractArchiveFileSystem
from fsspec.spec import AbstractBufferedFile

from tfvfs.filesystems import (
    DIRECTORY,
    Access,
    Capabilities,
    Chunk,
    Condition,
    DriverContext,
    Entry,
    FileStatistics,
    Writer,
    read_up_to,
    same_version,
)
from tfvfs.filesystems._drivers.access import PermittingWriter, narrowed
from tfvfs.filesystems._drivers.fsspec import errors, versions
from tfvfs.filesystems._drivers.fsspec.instances import Instances, instantiate
from tfvfs.filesystems._drivers.fsspec.options import BackendDriver
from tfvfs.status import (
    AlreadyExistsError,
    Code,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    UnavailableError,
    UnimplementedError,
)

_CONNECTIONS = 4
_LISTING_TRIES = 5
_COPY_BYTES = 4 << 20
_PROBE = "tfvfsprobe"

# fsspec declares none of these things, so they are listed by the name of the backend's class.
_ATOMIC_RENAME = {"LocalFileSystem", "SFTPFileSystem", "FTPFileSystem", "SMBFileSystem"}
_LITERAL_RENAME = {*_ATOMIC_RENAME, "HadoopFileSystem"}
_OBJECT_STORES = {"S3FileSystem", "OCIFileSystem", "OSSFileSystem", "TosFileSystem"}
_OBJECT_STORES |= {"LakeFSFileSystem", "HfFileSystem"}
_READ_ONLY = {"GitFileSystem", "GistFileSystem", "DataFileSystem", "DVCFileSystem"}
_MANY_HANDLES = {*_LITERAL_RENAME, *_OBJECT_STORES, "MemoryFileSystem", "WebdavFileSystem"}


class FsspecDriver(BackendDriver):
    """Where the protocol's URLs name a host, so does the first part of a path. It may be empty."""

    def __init__(self, protocol: str, backend: Any, options: dict[str, Any]) -> None:
        self._protocol = protocol
        self._backend = backend
        self._options = options
        self._hosted = _PROBE not in backend._strip_protocol(f"{protocol}://{_PROBE}/a/b")
        self._renames = backend.__name__ in _LITERAL_RENAME
        self._has_modes = backend.__name__ in _ATOMIC_RENAME
        archive = issubclass(backend, AbstractArchiveFileSystem)
        object_store = backend.__name__ in _OBJECT_STORES
        self.capabilities = Capabilities(
            read_only=archive or backend.__name__ in _READ_ONLY,
            object_store=object_store,
            no_empty_directories=object_store,
            buckets=object_store or self._hosted,
            atomic_writes=backend.__name__ in _ATOMIC_RENAME,
        )
        # Their cat_file does not take every range.
        self._seeks = archive or backend.__name__ == "HadoopFileSystem"
        self._logins: dict[str, str] = {}
        self._many_handles = backend.async_impl or backend.__name__ in _MANY_HANDLES
        self._needs_archive = "fo" in inspect.signature(backend.__init__).parameters
        self._needs_archive &= "fo" not in options
        self.after_fork()
        connected = self._hosted and not backend.async_impl
        self._instances = Instances(1 if archive else _CONNECTIONS if connected else None)

    def after_fork(self) -> None:
        self._turns: weakref.WeakValueDictionary[str, threading.Semaphore]
        self._turns, self._lock = weakref.WeakValueDictionary(), threading.Lock()

    def classify(self, error: Exception) -> Code | None:
        return errors.classify(error)

    # Names.

    def resolve(self, path: str) -> str:
        if self._needs_archive and "::" in path:
            name, _, archive = path.partition("::")
            scheme = self._protocol
            raise InvalidArgumentError(
                f'a URI is never a chain of "::"; write {scheme}://{name}, and name the archive in '
                f'the option fo, as in Env(options={{"{scheme}": {{"fo": "{archive}"}}}}) or '
                f"-o fo={archive}"
            )
        if not self._hosted:
            return super().resolve(path)
        host, _, rest = path.partition("/")
        return self._without_password(host) + posixpath.normpath("/" + rest.lstrip("/")).rstrip("/")

    def _without_password(self, host: str) -> str:
        """Paths are quoted in messages, so a password in one gives way to a stand-in."""
        login, _, address = host.rpartition("@")
        user, _, password = login.partition(":")
        if not password or host in self._logins:
            return host
        for number in itertools.count(1):
            alias = f"{user}:{'*' * (number + 2)}@{address}"
            if self._logins.setdefault(alias, host) == host:
                break
        return alias

    def _split(self, path: str) -> tuple[str, str]:
        host, _, rest = path.partition("/") if self._hosted else ("", "", path)
        return host, rest

    def is_root(self, path: str) -> bool:
        return not self._split(path)[1] if self._hosted else super().is_root(path)

    def server(self, path: str) -> str:
        return self._split(path)[0]

    def _connect(self, host: str) -> Any:
        host = self._logins.get(host, host)
        from_url = (
            self._backend._get_kwargs_from_urls(f"{self._protocol}://{host}/") if host else {}
        )
        for key in from_url.keys() & {"username", "user", "password"}:
            from_url[key] = urllib.parse.unquote(from_url[key])
        return instantiate(self._protocol, self._backend, self._options | from_url)

    def _name(self, fs: Any, path: str) -> str:
        """The backend's spelling of a path. The name never passes through its URL parser."""
        host, rest = self._split(path)
        slash = "/" if self._hosted or fs.root_marker else ""
        root = fs._strip_protocol(f"{self._protocol}://{host}{slash}{_PROBE}")
        name: str = root.partition(_PROBE)[0] + rest
        if rest and (understood := fs._strip_protocol(name)).strip("/") != name.strip("/"):
            raise InvalidArgumentError(f"the backend would take this name for {understood!r}")
        return name

    @contextlib.contextmanager
    def _at(self, path: str) -> Iterator[tuple[Any, str]]:
        with self._instances.lease(self._split(path)[0], self._connect) as fs:
            fs.invalidate_cache()  # Some backends keep a cache of their own.
            yield fs, self._name(fs, path)

    # Reading.

    def stat(self, path: str) -> FileStatistics:
        with self._at(path) as (fs, name):
            if not self._split(path)[1]:
                return DIRECTORY
            asked = time.time_ns()
            return self._statistics(self._info(fs, name), asked)

    def stat_link(self, path: str) -> FileStatistics:
        stat = self.stat(path)
        if stat.is_directory and not (self.is_root(path) or self.capabilities.object_store):
            with self._at(path) as (fs, name):
                if self._is_link(fs, name):
                    return FileStatistics()
        return stat

    def list(self, path: str, prefix: str) -> Iterable[Entry]:
        entries, asked = [], time.time_ns()
        with self._at(path) as (fs, folder):
            for info in self._listing(fs, folder):
                full = info["name"].strip("/")
                name = full.rpartition("/")[2]
                if full == folder.strip("/") or not name.startswith(prefix):
                    continue  # A file is listed as itself.
                kind, link = info["type"], _shows_link(info)
                if link:
                    with contextlib.suppress(OSError):  # It may point nowhere.
                        kind = self._info(fs, posixpath.join(folder, name))["type"]
                told = kind == "file" and not link and info.get("size") is not None
                stat = self._statistics(info, asked) if told else None
                # Some backends list less than they stat.
                stat = stat if stat and (stat.signature or stat.mtime_nsec) else None
                entries.append(Entry(name, kind == "directory", link, stat=stat))
        return entries

    def read(self, path: str, offset: int, length: int, condition: Condition) -> Chunk | None:
        with self._turn(path), self._at(path) as (fs, name):
            return Chunk(self._range(fs, name, offset, length))

    def _turn(self, path: str) -> contextlib.AbstractContextManager[object]:
        """A backend that we do not know may lock a file for a handle, so it gets one at a time."""
        if self._many_handles:
            return contextlib.nullcontext()
        with self._lock:
            return self._turns.setdefault(path, threading.Semaphore())

    def _statistics(self, info: Mapping[str, Any], asked_nsec: int) -> FileStatistics:
        return versions.statistics(info, asked_nsec, strong_etags=self.capabilities.object_store)

    def _info(self, fs: Any, name: str) -> Mapping[str, Any]:
        info: Mapping[str, Any] = fs.info(name)
        return info

    def _is_link(self, fs: Any, name: str) -> bool:
        return _shows_link(fs.info(name))

    def _listing(self, fs: Any, name: str) -> Iterable[Mapping[str, Any]]:
        for _ in range(_LISTING_TRIES):
            try:
                return tuple(fs.ls(name, detail=True))
            except FileNotFoundError:  # A backend may fail so when one entry goes meanwhile.
                if self._info(fs, name)["type"] != "directory":
                    raise
        raise UnavailableError("the directory's entries keep vanishing while it is listed")

    def _range(self, fs: Any, name: str, offset: int, length: int) -> bytes:
        if self._seeks:
            with fs.open(name, "rb") as file:
                file.seek(offset)
                return read_up_to(file, length)
        data = bytes(fs.cat_file(name, start=offset, end=offset + length))
        if len(data) > length:
            raise DataLossError(f"the backend gave {len(data)} bytes for a range of {length}")
        return data

    # Writing.

    def open_write(self, path: str, condition: Condition) -> Writer:
        # The backend sees nothing before the commit: its files publish when they are dropped.
        return PermittingWriter(functools.partial(self._publish, path))

    def _publish(
        self, path: str, content: IO[bytes], like: Access | None, limit: Access | None
    ) -> None:
        if not self._renames:
            with self._at(path) as (fs, name):
                self._upload(fs, name, content)
            return
        staged = posixpath.join(posixpath.dirname(path), DriverContext.temporary_name())
        try:
            with self._at(staged) as (fs, name):
                target = self._name(fs, path)
                like = like or self._access_if_any(fs, target)
                if is_private := any(one and not one.is_public for one in (like, limit)):
                    self._upload(fs, name, io.BytesIO())
                    self._permit(fs, name, like, limit, 0o600)
                self._upload(fs, name, cast(IO[bytes], _Stoppable(content)))
                if like and not (is_private and like.mode & 0o600 == 0o600):
                    self._permit(fs, name, like, limit)
                DriverContext.check_cancelled()
                self._replace(fs, name, target)
        except BaseException:
            with contextlib.suppress(Exception):
                self.delete(staged)
            raise

    def access_rights(self, path: str) -> Access | None:
        if not self._has_modes:
            return None
        with self._at(path) as (fs, name):
            return self._access_if_any(fs, name)

    def restrict_directory(self, path: str, limit: Access) -> None:
        if self._has_modes:
            with self._at(path) as (fs, name):
                self._permit(fs, name, None, limit)

    def _access_if_any(self, fs: Any, name: str) -> Access | None:
        try:
            return self._access(fs, name) if self._has_modes else None
        except Exception as error:
            if self.classify(error) not in (Code.NOT_FOUND, Code.PERMISSION_DENIED):
                raise
            return None

    def _access(self, fs: Any, name: str) -> Access | None:
        info = fs.info(name)
        return Access(modes.S_IMODE(info["mode"]), group=info.get("gid"))

    def _permit(
        self, fs: Any, name: str, like: Access | None, limit: Access | None, at_least: int = 0
    ) -> None:
        if (own := self._access_if_any(fs, name)) is None:
            return
        mode = own.mode
        if like is not None:
            if like.group != own.group and self._give_to_group(fs, name, like):
                own = dataclasses.replace(own, group=like.group)
            is_kept = like.group == own.group
            mode = like.mode if is_kept else narrowed(Access(like.mode, group=own.group), like)
        mode = narrowed(Access(mode), limit and limit.portable()) | at_least
        try:
            if mode != own.mode:
                self._chmod(fs, name, mode)
        except Exception as error:
            if self.classify(error) not in (Code.PERMISSION_DENIED, Code.UNIMPLEMENTED):
                raise
            if own.mode & ~mode & 0o044:
                raise PermissionDeniedError(
                    f"the server does not let us set the mode {mode:o}, and its own, {own.mode:o}, "
                    "would let more people read; allow that, or make the original readable"
                ) from error

    def _give_to_group(self, fs: Any, name: str, like: Access) -> bool:
        return False

    def _chmod(self, fs: Any, name: str, mode: int) -> None:
        fs.chmod(name, mode)

    def _upload(self, fs: Any, name: str, content: IO[bytes]) -> None:
        file = fs.open(name, "wb")
        try:
            shutil.copyfileobj(content, file, _COPY_BYTES)
            file.close()
        except BaseException:
            with contextlib.suppress(Exception):
                if isinstance(file, AbstractBufferedFile):
                    file.closed = True  # Or its finalizer would publish the part that it has.
                    file.discard()
                else:
                    file.close()
            raise

    def _replace(self, fs: Any, staged: str, name: str) -> None:
        self._move(fs, staged, name)

    def _move(self, fs: Any, source: str, target: str) -> None:
        fs.mv(source, target)

    def rename(self, source: str, target: str) -> None:
        one_host = self._split(source)[0] == self._split(target)[0]
        if one_host and self._renames:
            with self._at(source) as (fs, name):
                self._move(fs, name, self._name(fs, target))
            return
        if not one_host and self._look_alike(source, target):
            raise FailedPreconditionError(
                "the two may be one file under two spellings of its host, which a copy and a "
                "delete would lose; spell the host alike, or copy and delete it yourself"
            )
        raise UnimplementedError("no fast rename")

    def promote(self, staged: str, target: str) -> None:
        if not self._renames:
            raise UnimplementedError("no fast rename")
        with self._at(staged) as (fs, name):
            self._replace(fs, name, self._name(fs, target))

    def _look_alike(self, source: str, target: str) -> bool:
        if source.rpartition("/")[2] != target.rpartition("/")[2]:
            return False
        try:
            return same_version(self.stat(source), self.stat(target))
        except Exception as error:
            if errors.classify(error) is not Code.NOT_FOUND:
                raise
            return False

    def delete(self, path: str) -> None:
        with self._at(path) as (fs, name):
            fs.rm_file(name)

    def make_dir(self, path: str) -> None:
        if self.capabilities.object_store:
            return  # Its mkdir makes buckets. A directory there is the keys under it.
        try:
            with self._at(path) as (fs, name):
                self._make_dir(fs, name)
        except Exception as error:
            # Each server has its own words for "it exists", and some fail when two ask at once.
            if self._is_there(path):
                raise AlreadyExistsError("something is there") from error
            raise

    def _is_there(self, path: str) -> bool:
        with contextlib.suppress(Exception):
            return self.stat(path) is not None
        return False

    def _make_dir(self, fs: Any, name: str) -> None:
        fs.mkdir(name, create_parents=False)

    def remove_dir(self, path: str) -> None:
        if self.capabilities.object_store:
            return
        with self._at(path) as (fs, name):
            fs.rmdir(name)


class _Stoppable:
    """The content of a staged upload, which can be given up at any read."""

    def __init__(self, content: IO[bytes]) -> None:
        self._content = content
        self.tell = content.tell

    def read(self, size: int) -> bytes:
        DriverContext.check_cancelled()
        return self._content.read(size)


def _shows_link(info: Mapping[str, Any]) -> bool:
    return info["type"] == "link" or bool(info.get("islink"))
