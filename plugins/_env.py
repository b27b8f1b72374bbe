"""Env: every operation of the filesystem contract, on any scheme."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any

from tfvfs._system import paths, process
from tfvfs._system.paths import Uri, uri_text
from tfvfs._system.tasks import parallel_map
from tfvfs.cache import CacheConfig
from tfvfs.cache._config import config_from_environment
from tfvfs.cache._files import FileCache
from tfvfs.filesystems import (
    Capabilities,
    Driver,
    FileStatistics,
    RandomAccessFile,
    ReadOnlyMemoryRegion,
    WritableFile,
)
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._contract.transfer import Transfer
from tfvfs.filesystems._files.opening import open_stream
from tfvfs.monitoring._metrics import others_snapshot
from tfvfs.plugins._discovery import import_plugin
from tfvfs.plugins._options import masked
from tfvfs.plugins._pickling import Recipe, unpack
from tfvfs.plugins._registry import BorrowingRegistry, Registry, scheme_name
from tfvfs.status import InvalidArgumentError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class Env:
    """A registry of schemes, their options, and one block cache. Threads may share it, and it
    goes on working in a forked child.

    Every failure is a ``StatusError``. A path with a file among its ancestors is
    FAILED_PRECONDITION, ahead of NOT_FOUND. Denied access or a backend that cannot be reached is
    never reported as "missing" or "empty". Without ``cache``, ``TFVFS_CACHE_*`` applies.
    """

    def __init__(
        self,
        cache: CacheConfig | None = None,
        options: Mapping[str, Mapping[str, object]] | None = None,
        *,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if not isinstance(cache, CacheConfig | None):
            raise InvalidArgumentError("cache takes a CacheConfig; its max_bytes=0 turns it off")
        self._cache = FileCache(cache or config_from_environment(), clock)
        self._registry = Registry(options or {}, self._cache)
        self._recipe = Recipe(cache, {name: dict(one) for name, one in (options or {}).items()})

    def __reduce__(self) -> tuple[Any, ...]:
        if self is _default.env and not self._recipe.steps:
            return default_env, ()
        return unpack, self._recipe.packed(self)

    def __dask_tokenize__(self) -> object:
        return "tfvfs.Env", self._recipe.identify(self)

    def _route(self, uri: Uri) -> tuple[FileSystem, str]:
        text = uri_text(uri)
        return self._registry.find(paths.split_uri(text)[0]).filesystem(), text

    # Schemes.

    def register(
        self, scheme: str, driver: Callable[..., Driver] | Driver, *, replace: bool = False
    ) -> None:
        """Serves ``scheme`` with a Driver subclass (built on first use), factory or instance.

        ALREADY_EXISTS if the scheme is taken, unless ``replace``.
        """
        self._registry.register(scheme, driver, replace)
        self._recipe.note("register", scheme, driver)

    def load_plugin(self, plugin: ModuleType | Uri, *, replace: bool = False) -> list[str]:
        """Registers the drivers of a module, a module's name or a ``.py`` file, and returns their
        schemes. It takes all of them or none. Loading a plugin again does nothing."""
        module, origin = import_plugin(plugin)
        schemes = self._registry.add_plugin(module, origin, replace)
        self._recipe.note("plugin", module)
        return schemes

    def schemes(self) -> list[str]:
        """The schemes, sorted: built in, installed or registered, and fsspec's once used."""
        return [scheme.name for scheme in self._registry.all()]

    def capabilities(self, scheme: str) -> Capabilities:
        """What the driver of a scheme promises. Local files have the scheme "file"."""
        return self._registry.find(scheme_name(scheme)).filesystem().driver.capabilities

    def _capabilities_at(self, uri: Uri) -> Capabilities:
        return self._route(uri)[0].driver.capabilities

    def _sibling(
        self, cache: CacheConfig | None = None, same_metrics: bool = False, **stack_options: object
    ) -> "Env":
        """Another client of the same stores: it shares our drivers, and has its own cache."""
        sibling = Env(cache or CacheConfig())
        sibling._registry = BorrowingRegistry(
            self._registry, sibling._cache, stack_options, same_metrics
        )
        return sibling

    def get_configuration(self, scheme: str, key: str | None = None) -> Any:
        """One option of a scheme (NOT_FOUND if unknown), or a dict of all with secrets masked."""
        found = self._registry.find(scheme_name(scheme))
        if key is not None:
            return found.option(key)
        values = found.configuration().items()
        return {name: masked(name, value) for name, value in values}

    def set_configuration(self, scheme: str, key: str, value: object) -> None:
        """Sets an option (NOT_FOUND if unknown) for later calls. Open files are not affected."""
        self._registry.find(scheme_name(scheme)).configure(key, value)
        self._recipe.note("configure", scheme_name(scheme), key, value)

    def flush_caches(self) -> None:
        """Forgets every block and signature in memory. What is on disk is checked at each open."""
        self._cache.flush()

    def as_fsspec(self) -> Any:
        """This Env as an fsspec filesystem, whose paths are our URIs."""
        from tfvfs.plugins._fsspec_view.filesystem import EnvFileSystem

        return EnvFileSystem(env=self)

    def stats(self) -> dict[str, Any]:
        """A snapshot: ``"cache"`` counts blocks, ``"schemes"`` each driver's calls and bytes."""
        schemes = {scheme.name: scheme.metrics.snapshot() for scheme in self._registry.in_use()}
        return {"cache": self._cache.snapshot(), "schemes": schemes, "metrics": others_snapshot()}

    # Files.

    def open(
        self,
        uri: Uri,
        mode: str = "r",
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        follow: bool = False,
    ) -> IO[Any]:
        """An ``io`` object. Modes are r, w, a and x, with b for bytes; text is UTF-8 by default.

        A reader keeps the version that it opened, unless it is to ``follow`` a growing file.
        "w" and "x" publish at ``close``, all or nothing.
        """
        return open_stream(*self._route(uri), mode, encoding, errors, newline, follow)

    def read_bytes(self, uri: Uri) -> bytes:
        """The whole of a file's newest version."""
        return FileSystem.read_bytes(*self._route(uri))

    def write_bytes(self, uri: Uri, data: "ReadableBuffer", *, if_match: str | None = None) -> None:
        """Creates or replaces a file, all or nothing.

        With ``if_match``, it replaces only the version that has this signature, and is otherwise
        ABORTED. That is UNIMPLEMENTED on a scheme without ``conditional_writes``.
        """
        if if_match is not None and not (if_match and isinstance(if_match, str)):
            raise InvalidArgumentError(f"if_match takes a file's signature, not {if_match!r}")
        filesystem, text = self._route(uri)
        with filesystem.new_atomic_file(text, if_match=if_match) as file:
            file.append(data)

    def new_random_access_file(self, uri: Uri, *, follow: bool = False) -> RandomAccessFile:
        """NOT_FOUND if missing; FAILED_PRECONDITION for a directory."""
        filesystem, text = self._route(uri)
        return RandomAccessFile(*filesystem.open_reader(text, follow))

    def new_read_only_memory_region(self, uri: Uri) -> ReadOnlyMemoryRegion:
        """As ``new_random_access_file``, and INVALID_ARGUMENT if the file is empty."""
        return FileSystem.new_read_only_memory_region(*self._route(uri))

    def new_writable_file(self, uri: Uri) -> WritableFile:
        """Truncates. NOT_FOUND if the parent is missing; FAILED_PRECONDITION for a directory."""
        return FileSystem.new_writable_file(*self._route(uri))

    def new_appendable_file(self, uri: Uri) -> WritableFile:
        """As ``new_writable_file``, but it keeps any content."""
        return FileSystem.new_appendable_file(*self._route(uri))

    def delete_file(self, uri: Uri) -> None:
        """NOT_FOUND if missing; FAILED_PRECONDITION for a directory."""
        FileSystem.delete_file(*self._route(uri))

    def rename_file(self, source: Uri, target: Uri) -> None:
        """Replaces the target. On failure no byte is lost; onto itself it changes nothing.

        NOT_FOUND if the source or the target's parent is missing; FAILED_PRECONDITION if either
        is a directory. On an object store, or across schemes, it is a copy and then a delete.
        """
        Transfer(*self._route(source), *self._route(target)).rename()

    def copy_file(self, source: Uri, target: Uri) -> None:
        """As ``rename_file``, but the source stays."""
        Transfer(*self._route(source), *self._route(target)).copy()

    # Directories.

    def create_dir(self, uri: Uri) -> None:
        """ALREADY_EXISTS if anything is there; NOT_FOUND if the parent is missing."""
        FileSystem.create_dir(*self._route(uri))

    def recursively_create_dir(self, uri: Uri) -> None:
        """OK if the directory exists; FAILED_PRECONDITION if a file is there."""
        FileSystem.recursively_create_dir(*self._route(uri))

    def delete_dir(self, uri: Uri) -> None:
        """NOT_FOUND if missing; FAILED_PRECONDITION for a file, or if not empty."""
        FileSystem.delete_dir(*self._route(uri))

    def delete_recursively(self, uri: Uri) -> None:
        """Deletes a tree or a file, never through a symbolic link, and never a root or a bucket.

        It goes on past failures, then raises with ``.undeleted_files`` and ``.undeleted_dirs``
        (0 and 1 if it could not start).
        """
        FileSystem.delete_recursively(*self._route(uri))

    def get_children(self, uri: Uri) -> list[str]:
        """Sorted names. NOT_FOUND if missing; FAILED_PRECONDITION for a file."""
        return FileSystem.get_children(*self._route(uri))

    def get_matching_paths(self, pattern: Uri) -> list[str]:
        """Sorted URIs that match ``*``, ``?``, ``[a-z]``, ``[^a-z]`` and ``\\c``, none of which
        matches ``/``. INVALID_ARGUMENT for a broken pattern. No other method reads a pattern."""
        return FileSystem.get_matching_paths(*self._route(pattern))

    # Looking.

    def path_exists(self, uri: Uri) -> bool:
        """False only where the path is missing, or has a file among its ancestors."""
        return FileSystem.path_exists(*self._route(uri))

    def paths_exist(self, uris: Iterable[Uri]) -> list[bool]:
        """``path_exists`` for each, in parallel."""
        if isinstance(uris, str):
            raise InvalidArgumentError("paths_exist takes a list; path_exists takes one URI")
        return list(parallel_map(self.path_exists, uris))

    def stat(self, uri: Uri) -> FileStatistics:
        """NOT_FOUND if missing. It is never answered from a cache."""
        return FileSystem.stat(*self._route(uri))

    def is_directory(self, uri: Uri) -> bool:
        """NOT_FOUND if missing."""
        return self.stat(uri).is_directory

    def get_file_size(self, uri: Uri) -> int:
        """NOT_FOUND if missing; FAILED_PRECONDITION for a directory."""
        return FileSystem.get_file_size(*self._route(uri))

    def translate_name(self, uri: Uri) -> str:
        """The path without its scheme, ``.``, ``..`` or a doubled ``/``. It touches no store."""
        text = self._route(uri)[1]
        return paths.clean(paths.split_uri(text)[1]) or ("/" if text else "")


class _Default:
    def __init__(self) -> None:
        self.env: Env | None = None
        self.reset_lock()
        process.after_fork(self, _Default.reset_lock)

    def reset_lock(self) -> None:
        self.lock = threading.RLock()


_default = _Default()


def default_env() -> Env:
    """The Env that every function uses unless it is given ``env=``. One for the process."""
    if _default.env is None:
        with _default.lock:
            _default.env = _default.env or Env()
    return _default.env
