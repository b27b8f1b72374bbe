"""Env: every operation of the filesystem contract, on any scheme."""

import contextlib
import functools
import importlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any, Self

from tfvfs._system import (
    Uri,
    layouts,
    parallel_map,
    paths,
    process,
    redact,
    scheme_name,
    uri_text,
    user_cache_folder,
)
from tfvfs.cache import CacheConfig
from tfvfs.cache._internal import FileCache, config_from_environment
from tfvfs.filesystems import (
    Capabilities,
    CopyPlan,
    Driver,
    Entry,
    FileCopy,
    FileStatistics,
    PendingEntry,
    Publication,
    RandomAccessFile,
    ReadOnlyMemoryRegion,
    SyncReport,
    WritableFile,
)
from tfvfs.filesystems._internal import (
    BytesReader,
    Content,
    FileSystem,
    Folder,
    Lister,
    Planner,
    Runner,
    SharedFile,
    Spread,
    Sync,
    SyncRecord,
    Transfer,
    has_begun,
    move_directory,
    open_stream,
    pending_in,
    publish,
    tidy,
    try_reading,
)
from tfvfs.monitoring._internal import others_snapshot
from tfvfs.plugins._discovery import import_plugin
from tfvfs.plugins._options import masked, place_of
from tfvfs.plugins._pickling import SetupSteps, unpack
from tfvfs.plugins._registry import Registry, SharingRegistry
from tfvfs.plugins._scheme import Scheme
from tfvfs.status import FailedPreconditionError, InvalidArgumentError, NotFoundError, StatusError
from tfvfs.status._internal import ABSENT

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class Env:
    """The entry to every store: it holds the schemes, their options and one cache.

        with tfvfs.Env(options={"s3": {"endpoint_url": "https://minio.example.com"}}) as env:
            data = env.read_bytes("s3://bucket/key")

    ``options`` has the settings of each scheme, and over those the settings of any one bucket, as
    ``"s3://bucket"``. A method that takes a scheme takes a URI too, for the settings of its bucket.
    Without ``cache``, the variables ``TFVFS_CACHE_*`` apply.
    Threads may share an Env, it goes on working in a forked child, and it pickles as its
    settings.

    Every failure is a ``StatusError``, and the methods name its code. A path with a file among its
    ancestors is FAILED_PRECONDITION, ahead of NOT_FOUND. Denied access or a store that cannot be
    reached is never reported as "missing" or "empty".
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
        self._setup = SetupSteps(cache, {name: dict(one) for name, one in (options or {}).items()})
        self._made_by: Callable[[], Env] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self._made_by is not None:
            return self._made_by, ()
        if self is _default.env and not self._setup.steps:
            return default_env, ()
        return unpack, self._setup.packed(self)

    def __dask_tokenize__(self) -> object:
        return "tfvfs.Env", self._setup.identify(self)

    def _route(self, uri: Uri) -> tuple[FileSystem, str]:
        text = uri_text(uri)
        name, path = paths.split_uri(text)
        return self._registry.find(name).at(path).filesystem(), text

    def _scheme(self, place: str) -> Scheme:
        """By its name, or by a URI, whose bucket may have options of its own."""
        return self._registry.find(scheme_name(place)).at(place.partition("://")[2])

    def _filesystem(self, uri: str) -> FileSystem:
        return self._route(uri)[0]

    def _folder(self, uri: Uri, verb: str = "list") -> Folder:
        filesystem, text = self._route(uri)
        if not text:  # More likely an unset variable than the working directory.
            with filesystem.operation(verb, text):
                raise NotFoundError("no such file or directory")
        return Folder(filesystem, text)

    def close(self) -> None:
        """Closes the drivers' connections and empties the cache in memory. Close files first:
        any later call on a URI is FAILED_PRECONDITION. Closing again does nothing."""
        self._cache.flush()
        self._registry.close()

    @property
    def closed(self) -> bool:
        """Whether ``close`` has been called."""
        return self._registry.closed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def new_client(
        self, cache: CacheConfig | None = None, *, strict: bool | None = None, stats: bool = False
    ) -> "Env":
        """Another client of the same stores: it shares these drivers, and has its own cache.

        ``strict`` overrides that option of every scheme. With ``stats``, it shares the counts.
        """
        client, options = Env(cache or CacheConfig()), {} if strict is None else {"strict": strict}
        client._registry = SharingRegistry(self._registry, client._cache, options, stats)
        client._made_by = functools.partial(self.new_client, cache, strict=strict, stats=stats)
        return client

    def with_options(self, scheme: str, **options: object) -> "Env":
        """A new Env that is set up as this one was, but for these options of one scheme."""
        if self._made_by is not None:
            raise FailedPreconditionError("a client shares its drivers; ask the Env that made it")
        env: Env = self._setup.repeated(type(self))
        for key, value in options.items():
            env.set_configuration(scheme, key, value)
        return env

    # Schemes.

    def register(
        self, scheme: str, driver: Callable[..., Driver] | Driver, *, replace: bool = False
    ) -> None:
        """Serves ``scheme`` with a Driver subclass (built on first use), factory or instance.

        ALREADY_EXISTS if the scheme is taken, unless ``replace``.
        """
        self._registry.register(scheme, driver, replace)
        self._setup.note("register", scheme, driver)

    def load_plugin(self, plugin: ModuleType | Uri, *, replace: bool = False) -> list[str]:
        """Registers the drivers of a module, a module's name or a ``.py`` file, and returns their
        schemes. It takes all of them or none. Loading a plugin again does nothing."""
        module, origin = import_plugin(plugin)
        schemes = self._registry.add_plugin(module, origin, replace)
        self._setup.note("plugin", module)
        return schemes

    def schemes(self) -> list[str]:
        """The schemes, sorted: built in, installed or registered, and fsspec's once used."""
        return [scheme.name for scheme in self._registry.all()]

    def capabilities(self, scheme: str) -> Capabilities:
        """What the driver of a scheme promises. Local files have the scheme "file"."""
        return self._scheme(scheme).filesystem().driver.capabilities

    def store_id(self, scheme: str) -> str | None:
        """What tells the scheme's store from any other on this machine, such as its endpoint.
        None if its driver does not say; nothing of such a store is kept on disk."""
        filesystem = self._scheme(scheme).filesystem()
        with filesystem.operation("identify", f"{scheme_name(scheme)}://"):
            return filesystem.driver.store_id()

    def reader_id(self, scheme: str) -> str:
        """A hash that stands for the scheme's credentials, as far as settings show them."""
        return self._scheme(scheme).reader_id()

    def describe_schemes(self) -> dict[str, Any]:
        """What ``tfvfs plugins --json`` prints: each scheme's origin and capabilities, fsspec's
        other protocols, and why any plugin was refused."""
        return self._registry.describe()

    def get_configuration(self, scheme: str, key: str | None = None) -> Any:
        """One option of a scheme (NOT_FOUND if unknown), or a dict of all with secrets masked."""
        found = self._scheme(scheme)
        if key is not None:
            return found.option(key)
        values = found.configuration().items()
        return {name: masked(name, value) for name, value in values}

    def set_configuration(self, scheme: str, key: str, value: object) -> None:
        """Sets an option (NOT_FOUND if unknown) for later calls. Open files are not affected."""
        name, bucket = place_of(scheme)
        if bucket:
            self._registry.find(name).configure_bucket(bucket, key, value)
        else:
            self._registry.find(name).configure(key, value)
        self._setup.note("configure", f"{name}://{bucket}" if bucket else name, key, value)

    def flush_caches(self) -> None:
        """Forgets every block and signature in memory. What is on disk is checked at each open."""
        self._cache.flush()

    @property
    def cache_config(self) -> CacheConfig:
        """The settings of the cache, whether they were given or come from the environment."""
        return self._cache.config

    def is_on_disk(self, uri: Uri, stat: FileStatistics) -> bool:
        """Whether the disk tier holds all of that version of a file. FAILED_PRECONDITION where it
        keeps nothing of the scheme."""
        filesystem, text = self._route(uri)
        with filesystem.operation("keep", text):
            if not filesystem.driver.capabilities.cacheable:
                raise FailedPreconditionError("this scheme is read directly, and never cached")
            if filesystem.driver.store_id() is None:
                raise FailedPreconditionError(
                    "its driver has no store_id, so nothing is kept on disk"
                )
            disk = self._cache.disk(filesystem.driver, filesystem.path(text))
        return disk is not None and disk.holds(stat)

    def as_fsspec(self) -> Any:
        """This Env as an fsspec filesystem, whose paths are our URIs."""
        import fsspec

        # By name, as fsspec's entry point has it: the view is a client of this class.
        view = "tfvfs.plugins._fsspec_view.EnvFileSystem"
        fsspec.register_implementation("tfvfs", view, clobber=True)
        return fsspec.filesystem("tfvfs", env=self)

    def register_in_fsspec(self, scheme: str) -> None:
        """Makes fsspec serve plain ``scheme://`` from this Env: the part of ``tfvfs.install``
        that concerns fsspec."""
        # By name, as above.
        view = importlib.import_module("tfvfs.plugins._fsspec_view.one_scheme")
        view.register(scheme_name(scheme), None if self is _default.env else self)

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
        ABORTED.
        """
        if if_match is not None and not (if_match and isinstance(if_match, str)):
            raise InvalidArgumentError(f"if_match takes a file's signature, not {if_match!r}")
        filesystem, text = self._route(uri)
        with filesystem.new_atomic_file(text, if_match=if_match) as file:
            file.append(data)

    def update_file(
        self, uri: Uri, change: Callable[[RandomAccessFile | None], bytes | None]
    ) -> None:
        """Changes a file of up to 16 MiB that several writers share, so that no change is lost.

        ``change`` is given the file, or None, and gives its new content, or None to leave it. It is
        called again if another writer has come between, or a reply was lost and the driver cannot
        tell whether the write landed. FAILED_PRECONDITION for a larger file.
        """
        filesystem, text = self._route(uri)

        def changed(seen: Content | None) -> bytes | None:
            reading = filesystem.operation("read", text)
            data = change(
                RandomAccessFile(BytesReader(seen.data, seen.stat), reading) if seen else None
            )
            if data is not None and seen is None:
                with filesystem.operation("write", text):
                    filesystem.guards.target(filesystem.path(text))
            return data

        SharedFile(filesystem, text, 16 << 20).update(changed)

    def new_random_access_file(self, uri: Uri, *, follow: bool = False) -> RandomAccessFile:
        """Opens the newest version of a file, to read at any offset. With ``follow``, it also reads
        what is appended later. NOT_FOUND if missing; FAILED_PRECONDITION for a directory."""
        filesystem, text = self._route(uri)
        return RandomAccessFile(*filesystem.open_reader(text, follow))

    def find_file(self, uri: Uri, *, fresh: bool = False) -> RandomAccessFile | None:
        """Opens a file for reading, or gives None if it is missing or is a directory. That saves
        the request by which ``new_random_access_file`` tells those two apart.

        With ``fresh`` it is the newest version, whatever ``revalidate_after`` says.
        """
        if not fresh and type(self).new_random_access_file is not Env.new_random_access_file:
            with contextlib.suppress(*ABSENT):  # A subclass goes on seeing every open.
                return self.new_random_access_file(uri)
            return None
        filesystem, text = self._route(uri)
        found = filesystem.find_reader(text, fresh)
        return RandomAccessFile(*found) if found else None

    def open_version(self, uri: Uri, stat: FileStatistics) -> RandomAccessFile:
        """The version that ``stat`` describes, as ``scan`` or ``stat`` gave it, even if there is a
        newer one. What the cache has of it costs no request. If the rest is gone from the store,
        the open or a read is ABORTED."""
        filesystem, text = self._route(uri)
        return RandomAccessFile(*filesystem.open_version(text, stat))

    def require_readable(self, uri: Uri, stat: FileStatistics) -> None:
        """Raises unless the store lets us read a file that a listing gave. It downloads nothing."""
        filesystem, text = self._route(uri)
        with filesystem.operation("read", text):
            try_reading(filesystem.driver, filesystem.path(text), stat)

    def new_read_only_memory_region(self, uri: Uri) -> ReadOnlyMemoryRegion:
        """A whole file as a ``memoryview``; a local one is mapped. It fails as
        ``new_random_access_file`` does, and with INVALID_ARGUMENT if the file is empty."""
        return FileSystem.new_read_only_memory_region(*self._route(uri))

    def new_writable_file(self, uri: Uri, *, autopublish: bool = False) -> WritableFile:
        """Creates or empties a file, to be written from start to end. Others see the content at
        ``sync`` and ``close``. NOT_FOUND if the parent is missing; FAILED_PRECONDITION for a
        directory.

        With ``autopublish``, as in TensorFlow, they also see it at ``flush``, when the file is
        dropped, and at exit.
        """
        return FileSystem.new_writable_file(*self._route(uri), keep_on_drop=autopublish)

    def new_appendable_file(self, uri: Uri, *, autopublish: bool = False) -> WritableFile:
        """As ``new_writable_file``, but it keeps any content."""
        return FileSystem.new_appendable_file(*self._route(uri), keep_on_drop=autopublish)

    def delete_file(self, uri: Uri) -> None:
        """Deletes one file. NOT_FOUND if missing; FAILED_PRECONDITION for a directory."""
        FileSystem.delete_file(*self._route(uri))

    def rename_file(self, source: Uri, target: Uri, *, overwrite: bool = True) -> None:
        """Moves a file, and replaces any file at the target. On failure no byte is lost, and moving
        a file onto itself changes nothing.

        NOT_FOUND if the source or the target's parent is missing; FAILED_PRECONDITION if either is
        a directory. On an object store, or across schemes, it is a copy and then a delete. Without
        ``overwrite``, a target that exists is ALREADY_EXISTS, and of rivals one wins.
        """
        transfer = self._transfer(FileCopy(uri_text(source), uri_text(target)))
        if overwrite:
            transfer.rename()
        else:
            transfer.only_to_a_free_name(transfer.rename)

    def copy_file(self, source: Uri, target: Uri, *, overwrite: bool = True) -> None:
        """Copies a file, also across schemes, and replaces any file at the target. It fails as
        ``rename_file`` does."""
        transfer = self._transfer(FileCopy(uri_text(source), uri_text(target)))
        if overwrite:
            transfer.copy()
        else:
            transfer.only_to_a_free_name(transfer.copy)

    def _transfer(self, file: FileCopy) -> Transfer:
        return Transfer(self._route(file.source)[0], self._route(file.target)[0], file)

    # Directories.

    def create_dir(self, uri: Uri) -> None:
        """Makes one directory. ALREADY_EXISTS if anything is there; NOT_FOUND if the parent is
        missing."""
        FileSystem.create_dir(*self._route(uri))

    def recursively_create_dir(self, uri: Uri) -> None:
        """Makes a directory and its parents. It is no error if it exists; FAILED_PRECONDITION if a
        file is there."""
        FileSystem.recursively_create_dir(*self._route(uri))

    def delete_dir(self, uri: Uri) -> None:
        """Deletes an empty directory. NOT_FOUND if missing; FAILED_PRECONDITION for a file, or if
        it is not empty."""
        FileSystem.delete_dir(*self._route(uri))

    def delete_recursively(self, uri: Uri) -> None:
        """Deletes a tree or a file, never through a symbolic link, and never a root or a bucket.

        It goes on past failures, then raises with ``.undeleted_files`` and ``.undeleted_dirs``
        (0 and 1 if it could not start).
        """
        FileSystem.delete_recursively(*self._route(uri))

    def rename_dir(self, source: Uri, target: Uri) -> None:
        """Moves a tree to a name that is free or an empty directory, also across schemes.

        Where the store cannot do that at once, every file is copied before any is deleted, and only
        the versions that were copied are deleted. Of two moves to one name, one wins. NOT_FOUND
        if the source or the target's parent is missing; FAILED_PRECONDITION if either is a file,
        or the target is not empty.
        """
        move_directory(self._filesystem, uri_text(source), uri_text(target))

    def plan_copy(self, source: Uri, target: Uri, *, is_new: bool = False) -> CopyPlan:
        """What it takes to copy the tree ``source`` to ``target``. Nothing is written yet. With
        ``is_new``, it takes the target to be empty, and does not look."""
        if f"{self.canonical_uri(target)}/".startswith(f"{self.canonical_uri(source)}/"):
            cause = f"cannot put {uri_text(source)} into itself, at {uri_text(target)}"
            raise InvalidArgumentError(redact(cause))
        trees = self._folder(source), self._folder(target, "copy to")
        return Planner(*trees, {} if is_new else None).plan

    def run_plan(
        self,
        make_plan: Callable[[], CopyPlan],
        *,
        progress: Callable[[int, int], object] | None = None,
        on_error: Callable[[StatusError], object] | None = None,
        spread: Spread | None = None,
    ) -> None:
        """Carries out a plan: pointers last, and the files of one model in one commit. It calls
        ``make_plan`` again if a version that was listed has gone.

        ``progress`` and ``on_error`` are as for ``sync``. ``spread(steps, ended)`` has other
        processes call ``run_copy(*step)`` for each step, and then calls ``ended(step, error)``.
        """
        runner = Runner(self._filesystem, progress, on_error, spread)
        runner.run(make_plan)
        runner.raise_first_failure()

    def run_copy(self, file: FileCopy, *others: FileCopy) -> None:
        """Copies one file of a ``CopyPlan``, or several in one commit. ABORTED if the version that
        was listed has gone, unless the file has only grown and is no part of a model."""
        Runner(self._filesystem).run_step((file, *others))

    def publish(self, folder: Uri, publication: Publication) -> None:
        """Makes several files appear in a folder at once. After a crash at any moment, readers get
        the old files or the new ones. Of rivals, the files of one remain."""
        publish(self._folder(folder, "write in"), publication, self._filesystem)

    def sync(
        self,
        source: Uri,
        target: Uri,
        delete: bool = False,
        *,
        exclude: str | Iterable[str] = (),
        dry_run: bool = False,
        progress: Callable[[int, int], object] | None = None,
        on_error: Callable[[StatusError], object] | None = None,
    ) -> SyncReport:
        """Copies each file of the tree ``source`` that ``target`` lacks or has with other bytes.

        ``delete`` also removes what only the target has. What matches a pattern in ``exclude`` is
        left alone on both sides. ``dry_run`` only reports. ``progress(done, total)`` counts files.

        It goes on past a file that fails, and then raises the first failure, unless ``on_error``
        takes them. The deletions come last, and not after a failure. Only a file or a
        folder whose name the source needs is deleted first.
        """
        ends = sorted(f"{self.canonical_uri(uri)}/" for uri in (source, target))
        if ends[1].startswith(ends[0]):
            cause = f"cannot sync {uri_text(source)} to {uri_text(target)}: one holds the other"
            raise InvalidArgumentError(redact(cause))
        patterns = [exclude] if isinstance(exclude, str) else exclude
        record = SyncRecord(self._cache.config.disk_dir or user_cache_folder(), ends)
        self._folder(source)
        trees = self._filesystem, uri_text(source), uri_text(target)
        return Sync(*trees, patterns, delete, dry_run, record, progress, on_error).sync()

    def scan(
        self,
        uri: Uri,
        recursive: bool = False,
        *,
        max_depth: int | None = None,
        stats: bool = True,
        on_error: Callable[[StatusError], object] | None = None,
    ) -> Iterator[Entry]:
        """The entries of a directory, or of a whole tree down to ``max_depth``, as they are listed.

        Each ``name`` is relative to ``uri``, a directory comes before its content, and no link is
        entered. Each has its ``stat``; with ``stats=False``, only where the listing gave one.
        NOT_FOUND if missing; FAILED_PRECONDITION for a file. After a failure it goes on from where
        it was. With ``on_error``, it reports what fails below ``uri``, and passes over that.
        """
        if max_depth is not None and max_depth < 1:
            raise InvalidArgumentError(f"max_depth must be at least 1, not {max_depth}")
        filesystem, text = self._route(uri)
        return filesystem.scan(text, max_depth or (None if recursive else 1), stats, on_error)

    def scan_published(
        self, uri: Uri, *, max_depth: int | None = None, lazy: bool = False
    ) -> Iterable[Entry]:
        """A recursive ``scan`` that gives whole publications only, and none of our working files.

        A file that still lies under a spare name is a ``PendingEntry``. NOT_FOUND if the folder's
        first publication is unfinished. With ``lazy``, a large tree is not held in memory, and is
        ABORTED if files are being published in it.
        """
        lister = Lister(self._folder(uri), max_depth)
        return lister.lazily() if lazy else lister.whole().entries

    def pending_files(self, folder: Uri) -> dict[str, PendingEntry | None]:
        """The names in a folder that a publication has yet to bring up to date, each with the file
        that counts, or None if there is none."""
        return pending_in(self._folder(folder))

    def settle(self, folder: Uri) -> None:
        """Finishes or removes the publications that dead writers have left in a folder."""
        place = self._folder(folder)
        tidy(place, place.children(layouts.OURS))

    def is_being_moved(self, source: Uri, target: Uri) -> bool:
        """Whether ``rename_dir(source, target)`` is under way, or was cut short."""
        return has_begun(self._folder(source), self._folder(target))

    def get_children(self, uri: Uri) -> list[str]:
        """The sorted names in a directory. NOT_FOUND if it is missing, and FAILED_PRECONDITION if
        it is a file."""
        return sorted({entry.name for entry in Env.scan(self, uri, stats=False)})

    def get_matching_paths(self, pattern: Uri) -> list[str]:
        """Sorted URIs that match ``*``, ``?``, ``[a-z]``, ``[^a-z]`` and ``\\c``, none of which
        matches ``/``. INVALID_ARGUMENT for a broken pattern. No other method reads a pattern."""
        return FileSystem.get_matching_paths(*self._route(pattern))

    # Looking.

    def path_exists(self, uri: Uri) -> bool:
        """Whether a file or a directory is there. If the store cannot tell, as after a denial, it
        raises."""
        return FileSystem.path_exists(*self._route(uri))

    def paths_exist(self, uris: Iterable[Uri]) -> list[bool]:
        """``path_exists`` for each, in parallel."""
        if isinstance(uris, str):
            raise InvalidArgumentError("paths_exist takes a list; path_exists takes one URI")
        return list(parallel_map(self.path_exists, uris))

    def stat(self, uri: Uri) -> FileStatistics:
        """The length, time and signature of a file, or that it is a directory. It always asks the
        store, and is NOT_FOUND if nothing is there."""
        return FileSystem.stat(*self._route(uri))

    def stat_link(self, uri: Uri) -> FileStatistics:
        """``stat`` that takes a symbolic link for a file."""
        return FileSystem.stat_link(*self._route(uri))

    def is_directory(self, uri: Uri, *, or_marker: bool = False) -> bool:
        """True for a directory and False for a file. NOT_FOUND if missing. With ``or_marker``, an
        empty object that has keys under its name is a directory too."""
        if (stat := self.stat(uri)).is_directory or stat.length or not or_marker:
            return stat.is_directory
        return self._folder(uri).has_keys()

    def get_file_size(self, uri: Uri) -> int:
        """The length in bytes. NOT_FOUND if missing; FAILED_PRECONDITION for a directory."""
        return FileSystem.get_file_size(*self._route(uri))

    def canonical_uri(self, uri: Uri) -> str:
        """One spelling for all the names of a place. Local links are resolved."""
        filesystem, text = self._route(uri)
        scheme, path = paths.split_uri(text)[0], filesystem.path(text)
        return f"{scheme}://{os.path.realpath(path) if scheme == 'file' else path}".rstrip("/")

    def translate_name(self, uri: Uri) -> str:
        """The path without its scheme, ``.``, ``..`` or a doubled ``/``. It touches no store."""
        text = self._route(uri)[1]
        return paths.clean(paths.split_uri(text)[1]) or ("/" if text else "")


def scheme_at(env: Env, uri: str) -> Scheme:
    """For the conformance suite, which also tests a driver past the checks that would mask it."""
    name, path = paths.split_uri(uri)
    return env._registry.find(name).at(path)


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
    if _default.env is None or _default.env.closed:
        with _default.lock:
            if _default.env is None or _default.env.closed:
                _default.env = Env()
    return _default.env
