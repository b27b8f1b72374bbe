"""Client: every operation of the filesystem contract, on any URI. ``Env`` supplies the schemes."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, TYPE_CHECKING, Any

from tfvfs._system import Uri, layouts, parallel_map, paths, patterns, redact, uri_text
from tfvfs.filesystems._contract.batches import open_many, read_versions
from tfvfs.filesystems._contract.fetching import RemoteFile
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._contract.transfer import FileCopy, Transfer
from tfvfs.filesystems._contract.updating import Content, SharedFile
from tfvfs.filesystems._driver import Capabilities, Entry, FileStatistics
from tfvfs.filesystems._files.opening import open_stream
from tfvfs.filesystems._files.random_access import RandomAccessFile, ReadOnlyMemoryRegion
from tfvfs.filesystems._files.writable import WritableFile
from tfvfs.filesystems._folders.comparing import SyncRecord
from tfvfs.filesystems._folders.folder import Folder
from tfvfs.filesystems._folders.moving import has_begun, move_directory
from tfvfs.filesystems._folders.planning import CopyPlan, Planner
from tfvfs.filesystems._folders.publication import Publication
from tfvfs.filesystems._folders.publishing import publish
from tfvfs.filesystems._folders.running import Runner, Spread
from tfvfs.filesystems._folders.snapshot import Lister, PendingEntry, pending_in
from tfvfs.filesystems._folders.statting import stat_many
from tfvfs.filesystems._folders.syncing import Sync, SyncReport
from tfvfs.filesystems._folders.tidying import sweep_up, tidy
from tfvfs.filesystems._toolkit import BytesReader
from tfvfs.status import InvalidArgumentError, IsDirectoryError, NotFoundError, StatusError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class Client:
    def _route(self, uri: Uri) -> tuple[FileSystem, str]:
        """The filesystem that serves a URI, and the URI as text."""
        raise NotImplementedError

    def _unaliased(self, uri: str) -> str:
        """The URI under its scheme's own name, if a mount only gives it another."""
        raise NotImplementedError

    def _own_folder(self) -> str | os.PathLike[str]:
        """Where this machine keeps what earlier syncs have found."""
        raise NotImplementedError

    def _filesystem(self, uri: str) -> FileSystem:
        return self._route(uri)[0]

    def _place(self, uri: Uri) -> str:
        return FileSystem.place(*self._route(uri))

    def _folder(self, uri: Uri, verb: str = "list") -> Folder:
        filesystem, text = self._route(uri)
        if not text:  # More likely an unset variable than the working directory.
            with filesystem.operation(verb, text):
                raise NotFoundError("no such file or directory")
        return Folder(filesystem, text)

    # Stores. Each of these takes a scheme, or a URI, whose bucket may have options of its own.

    def capabilities(self, scheme: str) -> Capabilities:
        """What the driver of a scheme promises. Local files have the scheme "file"."""
        return self._filesystem(_as_uri(scheme)).backend.facts.capabilities

    def store_id(self, scheme: str) -> str | None:
        """What tells the scheme's store from any other on this machine, such as its endpoint.
        None if its driver does not say; nothing of such a store is kept on disk."""
        filesystem = self._filesystem(_as_uri(scheme))
        with filesystem.operation("identify", f"{paths.scheme_name(scheme)}://"):
            return filesystem.backend.facts.store_id()

    def bucket_names(self, scheme: str) -> list[str]:
        """The sorted names of your buckets. UNIMPLEMENTED if the driver cannot list them."""
        filesystem = self._filesystem(uri := f"{paths.scheme_name(scheme)}://")
        with filesystem.operation("list", uri):
            return filesystem.backend.facts.bucket_names()

    def needs_directories(self, uri: Uri) -> bool:
        """Whether a file can be written there only once its directory exists."""
        return self._route(uri)[0].guards.strict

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
        version: FileStatistics | None = None,
        attributes: Mapping[str, str] | None = None,
    ) -> IO[Any]:
        """An ``io`` object. Modes are r, w, a and x, with b for bytes; text is UTF-8 by default.

        A reader keeps the version that it opened, unless it is to ``follow`` a growing file.
        With ``version``, it is that one, as for ``open_version`` with ``or_older``. A binary reader
        pickles as its version and its position.

        "w" and "x" publish at ``close``, all or nothing. ``attributes`` gives the file a
        "content-type", "content-encoding", "content-language", "content-disposition",
        "cache-control", "storage-class" or any "meta-NAME". UNIMPLEMENTED where none are kept.
        """
        text = encoding, errors, newline
        return open_stream(self.open, *self._route(uri), mode, text, follow, version, attributes)

    def attributes(self, uri: Uri, stat: FileStatistics | None = None) -> dict[str, str]:
        """Those of a file, or of its version ``stat``, as ``open`` takes them. A versioned bucket
        adds the "version-id". UNIMPLEMENTED on a store that keeps none."""
        (filesystem, text), stat = self._route(uri), stat or self.stat(uri)
        with filesystem.operation("describe", text):
            if stat.is_directory:
                raise IsDirectoryError("is a directory")
            return filesystem.backend.facts.object_attributes(filesystem.path(text), stat)

    def stat_version(self, uri: Uri, version_id: str) -> FileStatistics:
        """``stat`` of one version in a versioned bucket, for ``open`` to read."""
        filesystem, text = self._route(uri)
        with filesystem.operation("stat", text):
            return filesystem.backend.facts.stat_version(filesystem.path(text), version_id)

    def signed_url(self, uri: Uri, seconds: int = 3600, method: str = "GET") -> str:
        """A URL with which anybody may GET or PUT that file, for so many seconds."""
        filesystem, text = self._route(uri)
        with filesystem.operation("sign", text):
            if method not in ("GET", "PUT") or not seconds >= 1:
                raise InvalidArgumentError("it takes GET or PUT, and at least one second")
            return filesystem.backend.facts.signed_url(filesystem.path(text), int(seconds), method)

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
        filesystem, text = self._route(uri)
        found = filesystem.find_reader(text, fresh)
        return RandomAccessFile(*found) if found else None

    def open_version(
        self, uri: Uri, stat: FileStatistics, *, or_older: bool = False
    ) -> RandomAccessFile:
        """The version that ``stat`` describes, as ``scan`` or ``stat`` gave it, even if there is a
        newer one. What the cache has of it costs no request. If the rest is gone from the store,
        the open or a read is ABORTED. With ``or_older``, a bucket's old versions count too."""
        filesystem, text = self._route(uri)
        return RandomAccessFile(*filesystem.open_version(text, stat, or_older))

    def read_versions(
        self, versions: Iterable[tuple[Uri, FileStatistics]], *, or_older: bool = False
    ) -> list[bytes | StatusError]:
        """The whole of each version, as ``open_version`` would give it, or its error. Small files
        are fetched in one batch, and one that is late is asked for again."""
        pairs = [(uri_text(uri), stat) for uri, stat in versions]
        return read_versions(self._filesystem, pairs, or_older)

    def open_many(self, uris: Iterable[Uri]) -> list[RandomAccessFile | StatusError]:
        """``new_random_access_file`` for each, or its error, with the requests in one batch."""
        return open_many(self._filesystem, list(map(uri_text, uris)))

    def require_readable(self, uri: Uri, stat: FileStatistics) -> None:
        """Raises unless the store lets us read a file that a listing gave. It downloads nothing."""
        filesystem, text = self._route(uri)
        with filesystem.operation("read", text):
            RemoteFile(filesystem.backend, filesystem.path(text)).require_readable(stat)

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

    def new_copy(self, source: Uri, target: Uri) -> WritableFile:
        """``copy_file``, but the copy appears only when the file that this gives is closed."""
        return self._transfer(FileCopy(uri_text(source), uri_text(target))).unpublished()

    def _transfer(self, file: FileCopy) -> Transfer:
        return Transfer(self._route(file.source)[0], self._route(file.target)[0], file)

    # Directories.

    def create_dir(self, uri: Uri) -> None:
        """Makes one directory. ALREADY_EXISTS if anything is there; NOT_FOUND if the parent is
        missing."""
        FileSystem.create_dir(*self._route(uri))

    def recursively_create_dir(self, uri: Uri, *, like: Uri | None = None) -> None:
        """Makes a directory and its parents. It is no error if it exists; FAILED_PRECONDITION if a
        file is there. A new one is no more readable than the directory ``like``."""
        if like is not None and (limit := self._folder(uri).limit_from(self._folder(like), "")):
            self._folder(uri).make_private(limit)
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

    def plan_copy(
        self,
        source: Uri,
        target: Uri,
        *,
        is_new: bool = False,
        include: str | Iterable[str] = (),
        exclude: str | Iterable[str] = (),
    ) -> CopyPlan:
        """What it takes to copy the tree ``source`` to ``target``. Nothing is written yet. With
        ``is_new``, it takes the target to be empty, and does not look. ``include`` and ``exclude``
        are as for ``sync``."""
        if self._place(target).startswith(self._place(source)):
            cause = f"cannot put {uri_text(source)} into itself, at {uri_text(target)}"
            raise InvalidArgumentError(redact(cause))
        trees = self._folder(source), self._folder(target, "copy to")
        choice = patterns.Filter(include, exclude) if include or exclude else None
        return Planner(*trees, {} if is_new else None, None, choice).plan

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
        include: str | Iterable[str] = (),
        exclude: str | Iterable[str] = (),
        dry_run: bool = False,
        progress: Callable[[int, int], object] | None = None,
        on_error: Callable[[StatusError], object] | None = None,
    ) -> SyncReport:
        """Copies each file of the tree ``source`` that ``target`` lacks or has with other bytes.

        ``delete`` also removes what only the target has. What matches a pattern in ``exclude`` is
        left alone on both sides, and with ``include`` so is a file that matches none in that.
        ``dry_run`` only reports. ``progress(done, total)`` counts files.

        It goes on past a file that fails, and then raises the first failure, unless ``on_error``
        takes them. The deletions come last, and not after a failure. Only a file or a
        folder whose name the source needs is deleted first.
        """
        outer, inner = sorted(map(self._place, (source, target)))
        if inner.startswith(outer):
            cause = f"cannot sync {uri_text(source)} to {uri_text(target)}: one holds the other"
            raise InvalidArgumentError(redact(cause))
        choice = patterns.Filter(include, exclude)
        ends = sorted(f"{self.canonical_uri(uri)}/" for uri in (source, target))
        record = SyncRecord(self._own_folder(), ends)
        self._folder(source)
        trees = self._filesystem, uri_text(source), uri_text(target)
        return Sync(*trees, choice, delete, dry_run, record, progress, on_error).sync()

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
        tidy(place, ours := place.children(layouts.OURS))
        sweep_up(place, ours, is_thorough=False)

    def is_being_moved(self, source: Uri, target: Uri) -> bool:
        """Whether ``rename_dir(source, target)`` is under way, or was cut short."""
        return has_begun(self._folder(source), self._folder(target))

    def get_children(self, uri: Uri) -> list[str]:
        """The sorted names in a directory. NOT_FOUND if it is missing, and FAILED_PRECONDITION if
        it is a file."""
        return sorted({entry.name for entry in self.scan(uri, stats=False)})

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

    def stat_many(self, uris: Iterable[Uri]) -> list[FileStatistics | None]:
        """``stat`` of each, or None where nothing is there, by as few requests as it can."""
        if isinstance(uris, str):
            raise InvalidArgumentError("stat_many takes a list; stat takes one URI")
        return stat_many(self._filesystem, list(map(uri_text, uris)))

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
        filesystem, text = self._route(self._unaliased(uri_text(uri)))
        scheme, path = paths.split_uri(text)[0], filesystem.path(text)
        if os_path := filesystem.backend.facts.os_path(path):
            scheme, path = "file", os.path.realpath(os_path)
        return f"{scheme}://{path}".rstrip("/")

    def translate_name(self, uri: Uri) -> str:
        """The path without its scheme, ``.``, ``..`` or a doubled ``/``. It touches no store."""
        text = self._route(uri)[1]
        return paths.clean(paths.split_uri(text)[1]) or ("/" if text else "")


def _as_uri(scheme: str) -> str:
    return f"{paths.scheme_name(scheme)}://{scheme.partition('://')[2]}"
