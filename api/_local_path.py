"""``local_path``: a real file or folder, for libraries that take nothing else."""

import contextlib
import os
import stat as modes
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from tfvfs._listing import entries_under
from tfvfs._local_watching import Watch
from tfvfs._local_writing import Staging, writing
from tfvfs._system import (
    Uri,
    is_plain,
    layouts,
    liveness,
    parallel_map,
    place_for_options,
    redact,
    scheme_of,
    split_uri,
    stopping,
    under,
    uri_text,
    user_cache_folder,
)
from tfvfs.cache import CacheConfig
from tfvfs.cache._internal import Copy, DiskFolder, disk_folder
from tfvfs.filesystems import FileStatistics, PendingEntry, Publication
from tfvfs.plugins import Env, default_env
from tfvfs.status import (
    AbortedError,
    Code,
    InvalidArgumentError,
    NotFoundError,
    StatusError,
    UnimplementedError,
    error_class,
)
from tfvfs.status._internal import builtin_code

_ATTEMPTS = 5
_FILES_AT_ONCE = 16


@dataclass(frozen=True)
class _File(FileStatistics):
    uri: str = ""


_Tree = dict[str, _File]


@contextlib.contextmanager
def local_path(
    uri: Uri, mode: str = "r", *, replace: bool = False, env: Env | None = None
) -> Iterator[str]:
    """A path on this machine that stands for a file or a folder, during a ``with`` block.

    With "r" it is a read-only copy of the newest version, under its own name. The copy lies in
    the cache's ``disk_dir``, or else in the user's cache folder. All processes share it, and it is
    downloaded again only once it has changed. RESOURCE_EXHAUSTED if it does not fit under
    ``disk_max_bytes``. A local URI gives its own path, and the block ends with ABORTED if that
    folder was published again meanwhile.

    With "w" nothing is at the path yet, or an empty folder if ``uri`` ends in a slash. If the block
    ends without an exception, the file or tree that was made there is published all at once, with
    whatever was made beside it. Other files of an existing folder stay, unless ``replace``.
    FAILED_PRECONDITION if no file was made, or the folder would hold two sets of weights. What was
    made stays on this machine until it is published.
    """
    env, text = env or default_env(), uri_text(uri)
    if mode not in ("r", "w", "rb", "wb"):
        raise InvalidArgumentError(f'local_path takes the mode "r" or "w", not {mode!r}')
    if not text:
        raise InvalidArgumentError('the path is empty; the working directory is "."')
    if replace and "r" in mode:
        raise InvalidArgumentError('replace=True is for the mode "w"')
    with _reading(env, text) if "r" in mode else _writing(env, text, replace) as path:
        yield path


def _name_of(uri: str) -> str:
    name = split_uri(uri)[1].rstrip("/").rpartition("/")[2]
    return name if name not in ("", ".", "..") else "root"


def _disk(env: Env) -> DiskFolder:
    return disk_folder(env.cache_config.disk_dir or user_cache_folder())


@contextlib.contextmanager
def _on_this_disk(uri: str, folder: str) -> Iterator[None]:
    """Words a failure of the folder that the copy lies in."""
    try:
        yield
    except StatusError:
        raise
    except OSError as error:
        code = builtin_code(error)
        advice = "set the cache's disk_dir, or TFVFS_CACHE_DISK_DIR, to another local folder"
        if code is Code.RESOURCE_EXHAUSTED:
            advice = f"raise disk_max_bytes (TFVFS_CACHE_DISK_MAX_BYTES), or {advice}"
        # NOT_FOUND would read as a missing URI.
        elif code is not Code.PERMISSION_DENIED:
            code = Code.FAILED_PRECONDITION
        message = f"cannot keep {redact(uri)} in {folder}: {error.strerror or error}; {advice}"
        raise error_class(code)(message, filename=redact(uri)) from error


# Reading.


@contextlib.contextmanager
def _reading(env: Env, uri: str) -> Iterator[str]:
    if scheme_of(uri) == "file":
        if not env.is_directory(uri):
            if not _pending_pointer(env, uri):
                yield split_uri(uri)[1]
                return
        elif watch := _watch_if_plain(env, uri):
            with watch.guarding():
                yield split_uri(uri)[1]
            return
    disk = _disk(env)
    with _on_this_disk(uri, os.path.dirname(disk.path)):
        copy = _current_copy(env, uri, disk)
    try:
        yield os.path.join(copy.content, _name_of(uri))
    finally:
        with contextlib.suppress(OSError):
            copy.touch()
        copy.close()
        if copy.manifest() is None:
            disk.discard(copy)


def _pending_pointer(env: Env, uri: str) -> PendingEntry | None:
    """Where a pointer lies while a commit has put a stand-in under its name."""
    folder, name = layouts.split(uri)
    if layouts.heads_a_model(name):
        with contextlib.suppress(PermissionError, InvalidArgumentError, UnimplementedError):
            return env.pending_files(folder or ".").get(name)
    return None


def _watch_if_plain(env: Env, uri: str) -> Watch | None:
    """None if a local folder holds unfinished files, so that only a copy can show what counts."""
    for attempt in range(_ATTEMPTS):
        watch = Watch(split_uri(uri)[1])
        pending = {folder: env.pending_files(folder) for folder in watch.folders_in_change}
        if not (any(pending.values()) or watch.is_unborn or watch.is_disturbed()):
            return watch
        for folder, changes in pending.items():
            if any(changes.values()):
                with contextlib.suppress(StatusError):  # The folder may be read-only.
                    # To claim the names of a commit is to see it to its end.
                    env.publish(folder, Publication(claims=list(changes)))
        liveness.pause(attempt + 2)
    return None


def _current_copy(env: Env, uri: str, disk: DiskFolder, attempts: int = _ATTEMPTS) -> Copy:
    tree, store = _listed(env, uri), env.store_id(place_for_options(uri))
    reader = env.reader_id(place_for_options(uri))
    wanted = {name: _version(stat) for name, stat in tree.items()}
    try:
        with disk.copies.place(store, env.canonical_uri(uri)) as place:
            held = [(one, _intact(one)) for one in disk.copies.held(place)]
            held.sort(key=lambda pair: _shared_bytes(tree, pair[1]) + (pair[1] == wanted))
            base, versions = held.pop() if held else (None, {})
            for other, _ in held:
                disk.discard(other)
            with contextlib.ExitStack() as stack:
                if base:
                    stack.callback(base.close)
                    _require_access(env, tree, versions, base.was_read_by(reader))
                    stack.pop_all()
                if base and versions == wanted and None not in wanted.values():
                    base.note_reader(reader)
                    base.touch()
                    return base
                if base:
                    stack.callback(disk.discard, base)
                copy = _reserved(env, tree, disk, place, base, versions)
                _download(env, tree, disk, copy, base, versions, store is not None)
                copy.note_reader(reader)
                return copy
    except AbortedError:  # A file has changed since the listing.
        if attempts == 1:
            raise
    return _current_copy(env, uri, disk, attempts - 1)


def _listed(env: Env, uri: str) -> _Tree:
    """Each file and folder by its path in the copy. Folders come before their content."""
    top = _name_of(uri)
    stat = env.stat(uri)
    if not (stat.is_directory or stat.length) and env.is_directory(uri, or_marker=True):
        stat = FileStatistics(is_directory=True)
    if not stat.is_directory and (pointer := _pending_pointer(env, uri)) and pointer.stat:
        return {top: _File(**asdict(pointer.stat), uri=pointer.uri)}
    tree = {top: _File(**asdict(stat), uri=uri)}
    for entry in entries_under(env, uri) if stat.is_directory else ():
        name = f"{top}/{entry.name}"
        if name in tree or "\0" in name or not is_plain(name, empty_parts=False):
            cause = "is both a file and a folder" if name in tree else "is not a plain path"
            raise InvalidArgumentError(
                f"no local folder can stand for {redact(uri)}: {entry.name!r} {cause}; rename it"
            )
        place = entry.uri if isinstance(entry, PendingEntry) else under(uri, entry.name)
        tree[name] = _File(**asdict(entry.stat or FileStatistics()), uri=place)
    return tree


def _version(stat: FileStatistics) -> str | None:
    return "folder" if stat.is_directory else stat.signature and f"{stat.length} {stat.signature}"


def _on_disk(copy: Copy) -> dict[str, list[int]]:
    """What shows whether a program has changed the copy. Root may write in spite of any mode."""
    found = {}
    for folder, folders, files in os.walk(copy.content):
        for path in (os.path.join(folder, name) for name in folders + files):
            stat = os.lstat(path)
            facts = [] if modes.S_ISDIR(stat.st_mode) else [stat.st_size, stat.st_mtime_ns]
            found[os.path.relpath(path, copy.content)] = facts
    return found


def _intact(copy: Copy) -> dict[str, Any]:
    """The version of each file of a copy. One that is not as it was downloaded has None."""
    manifest = copy.manifest()
    if not isinstance(manifest, dict):
        return {}
    versions = {name: None for name in manifest}
    for name, facts in _on_disk(copy).items():
        version, *expected = manifest.get(name) or [None]
        versions[name] = version if facts == expected else None
    # A disk can change a byte and leave the size and the time.
    files = [name for name, version in versions.items() if version not in (None, "folder")]
    paths = (os.path.join(copy.content, name) for name in files)
    found = dict(zip(files, parallel_map(_checksum, paths, _FILES_AT_ONCE), strict=True))
    if not (checksums := copy.checksums()) and versions and None not in versions.values():
        copy.keep_checksums(checksums := {n: crc for n, crc in found.items() if crc is not None})
    return versions | {name: None for name in files if found[name] != checksums.get(name, -1)}


def _checksum(path: str) -> int | None:
    from crc32c import crc32c

    value = 0
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        while piece := file.read(1 << 20):
            stopping.check()
            value = crc32c(piece, value)
        return value
    return None


def _require_access(env: Env, tree: _Tree, versions: dict[str, Any], has_read_it: bool) -> None:
    """A role that may list need not be one that may read, so the store is asked about each file
    that is here already. One file is enough for credentials that have read them all before."""
    shared = [s for name, s in tree.items() if s.length and _is_shared(s, versions.get(name))]

    def ask(stat: _File) -> None:
        try:
            env.require_readable(stat.uri, stat)
        except NotFoundError as error:
            raise AbortedError(error.message, filename=error.filename) from None

    list(parallel_map(ask, shared[:1] if has_read_it else shared, _FILES_AT_ONCE))


def _is_shared(stat: FileStatistics, version: str | None) -> bool:
    return not stat.is_directory and version is not None and version == _version(stat)


def _shared_bytes(tree: _Tree, versions: dict[str, Any]) -> int:
    return sum(stat.length for name, stat in tree.items() if _is_shared(stat, versions.get(name)))


def _reserved(
    env: Env, tree: _Tree, disk: DiskFolder, place: str, base: Copy | None, versions: dict[str, Any]
) -> Copy:
    """An empty copy. ``base`` is an earlier one, whose unchanged files it will link to."""
    sizes = {name: stat.length for name, stat in tree.items() if not stat.is_directory}
    own = [size for name, size in sizes.items() if not _is_shared(tree[name], versions.get(name))]
    cap = env.cache_config.disk_max_bytes
    if base:
        with contextlib.suppress(OSError):
            return disk.new_copy(place, sizes.values(), cap, base, own)
        versions.clear()  # There is no room for both.
        disk.discard(base)
    return disk.new_copy(place, sizes.values(), cap)


def _download(
    env: Env,
    tree: _Tree,
    disk: DiskFolder,
    copy: Copy,
    base: Copy | None,
    versions: dict[str, Any],
    reusable: bool,
) -> None:
    from crc32c import crc32c

    # The copy is the cache here, so its blocks need no keeping.
    ahead = env.cache_config.read_ahead_max_bytes
    client = env.new_client(CacheConfig(0, read_ahead_max_bytes=ahead), stats=True)
    client = client if reusable else env
    checksums = base.checksums() if base else {}

    def fetch(name: str) -> None:
        path, stat = os.path.join(copy.content, name), tree[name]
        if base and _is_shared(stat, versions.get(name)):
            with contextlib.suppress(OSError):  # The disk may have no hard links.
                return os.link(os.path.join(base.content, name), path)
        with (
            client.open_version(stat.uri, stat) as source,
            open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444), "wb") as file,
        ):
            checksums[name] = 0
            for piece in source.pieces(0, stat.length):
                stopping.check()
                checksums[name] = crc32c(piece, checksums[name])
                file.write(piece)
            file.flush()
            # An mtime in the past shows any later write, however soon that comes.
            os.utime(file.fileno(), ns=(os.fstat(file.fileno()).st_mtime_ns - 10**10,) * 2)
            if reusable:
                os.fsync(file.fileno())

    try:
        folders = [os.path.join(copy.content, name) for name in tree if tree[name].is_directory]
        for folder in folders:
            os.mkdir(folder)
        list(parallel_map(fetch, [n for n in tree if not tree[n].is_directory], _FILES_AT_ONCE))
        for folder in (*folders, copy.content):
            os.chmod(folder, 0o555)
        if reusable:
            copy.keep_checksums({name: checksums[name] for name in checksums.keys() & tree.keys()})
            copy.finish({n: [_version(tree[n]), *facts] for n, facts in _on_disk(copy).items()})
    except BaseException:
        disk.discard(copy)
        raise


# Writing.


@contextlib.contextmanager
def _writing(env: Env, uri: str, replace: bool) -> Iterator[str]:
    if env.capabilities(place_for_options(uri)).read_only:
        raise UnimplementedError(f"write {redact(uri)}: this scheme is read-only")
    # The files wait on the disk that a local target is on, or else in the cache's folder.
    if scheme_of(uri) == "file":
        uri = os.path.join(os.getcwd(), split_uri(uri)[1])  # The block may change directory.
        env.recursively_create_dir(home := os.path.dirname(os.path.abspath(uri)))
        making: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    else:
        making = _on_this_disk(uri, home := os.path.dirname(_disk(env).path))
    with liveness.at_work() as writer:
        staging = Staging(env, uri, home, writer)
        with making:
            staging.make()
        with writing(env, uri, _name_of(uri), staging, replace) as path:
            yield path
