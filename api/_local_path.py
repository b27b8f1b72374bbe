"""``local_path``: a real file or folder, for libraries that take nothing else."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from tfvfs._listing import Choice, entries_under
from tfvfs._local_watching import Watch
from tfvfs._local_writing import Staging, writing
from tfvfs._system import (
    Uri,
    anchored,
    is_plain,
    layouts,
    liveness,
    place_for_options,
    redact,
    scheme_of,
    split_uri,
    starting_again,
    under,
    uri_text,
    user_cache_folder,
)
from tfvfs.cache import CacheConfig
from tfvfs.cache._internal import DiskFolder, Mirror
from tfvfs.filesystems import Entry, FileStatistics, PendingEntry, Publication
from tfvfs.plugins import Env, default_env
from tfvfs.status import (
    Code,
    InvalidArgumentError,
    StatusError,
    UnimplementedError,
    builtin_code,
    error_class,
)

_ATTEMPTS = 5


@contextlib.contextmanager
def local_path(
    uri: Uri,
    mode: str = "r",
    *,
    replace: bool = False,
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    env: Env | None = None,
) -> Iterator[str]:
    """A path on this machine that stands for a file or a folder, during a ``with`` block.

    With "r" it is a read-only copy of the newest version, under its own name. The copy lies in
    the cache's ``disk_dir``, or else in the user's cache folder. All processes share it, and it is
    downloaded again only once it has changed. RESOURCE_EXHAUSTED if it does not fit on the disk, or
    under a ``disk_max_bytes`` that was set. A local URI gives its own path, and the block ends with
    ABORTED if that folder was published again meanwhile. Of a folder, it has only the files that
    match a pattern in ``include`` and none in ``exclude``. The patterns are as for ``Env.sync``.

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
    choice = None if include is exclude is None else Choice(include, exclude)
    if choice and "w" in mode:
        raise InvalidArgumentError('include and exclude are for the mode "r"')
    with _reading(env, text, choice) if "r" in mode else _writing(env, text, replace) as path:
        yield path


def _name_of(uri: str) -> str:
    scheme, path = split_uri(uri)
    if scheme in ("http", "https") and "?" in path:
        from urllib.parse import unquote

        path = unquote(path.partition("?")[0]).replace("\0", "")
    name = path.rstrip("/").rpartition("/")[2]
    return name if name not in ("", ".", "..") else "root"


def _disk(env: Env) -> DiskFolder:
    return DiskFolder.at(env.cache_config.disk_dir or user_cache_folder())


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
def _reading(env: Env, uri: str, choice: Choice | None) -> Iterator[str]:
    if scheme_of(uri) != "file" and scheme_of(own := env.canonical_uri(uri)) == "file":
        uri = own  # It is a mount of a local folder.
    if scheme_of(uri) == "file":
        if not env.is_directory(uri):
            if not _pending_pointer(env, uri):
                yield split_uri(uri)[1]
                return
        elif watch := _watch_if_plain(env, uri):
            with watch.guarding(), _chosen_links(env, uri, choice) as path:
                yield path
            return
    disk = _disk(env)

    def held() -> contextlib.AbstractContextManager[str]:
        mirror = _mirror(env, uri, disk, choice)
        return mirror.using(mirror.current_copy())

    with _on_this_disk(uri, os.path.dirname(disk.path)):
        copy = starting_again(held, _ATTEMPTS)
    with copy as folder:
        yield os.path.join(folder, _name_of(uri))


@contextlib.contextmanager
def _chosen_links(env: Env, uri: str, choice: Choice | None) -> Iterator[str]:
    """A local folder itself, or a folder of links to some of its files."""
    if choice is None:
        yield split_uri(uri)[1]
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="tfvfs-") as home:
        tree, uris = _listed(env, uri, choice)
        for name, stat in tree.items():
            if stat.is_directory:
                os.mkdir(os.path.join(home, name))
            else:
                os.symlink(anchored(split_uri(uris[name])[1]), os.path.join(home, name))
        yield os.path.join(home, _name_of(uri))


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


def _mirror(env: Env, uri: str, disk: DiskFolder, choice: Choice | None) -> Mirror:
    (tree, uris), place, config = (
        _listed(env, uri, choice),
        place_for_options(uri),
        env.cache_config,
    )
    identity = (env.store_id(place), env.canonical_uri(uri), *(choice.identity if choice else ()))
    # A copy that is kept is the cache, so its blocks need no keeping.
    uncached = CacheConfig(0, read_ahead_max_bytes=config.read_ahead_max_bytes)
    client = env if identity[0] is None else env.new_client(uncached, stats=True)
    cap, size = config.disk_max_bytes, sum(stat.length for stat in tree.values())
    is_soft = cap == CacheConfig.disk_max_bytes  # Nobody has chosen it.
    if is_soft and size > cap:
        disk, cap = disk.for_large_copies(), 2 * size
    return Mirror(tree, uris, client, identity, env.reader_id(place), disk, cap, is_soft)


def _listed(
    env: Env, uri: str, choice: Choice | None
) -> tuple[dict[str, FileStatistics], dict[str, str]]:
    """Each file and folder by its path in the copy, and where each lies."""
    top = _name_of(uri)
    stat = env.stat(uri)
    if not (stat.is_directory or stat.length) and env.is_directory(uri, or_marker=True):
        stat = FileStatistics(is_directory=True)
    if not stat.is_directory and (pointer := _pending_pointer(env, uri)) and pointer.stat:
        return {top: pointer.stat}, {top: pointer.uri}
    tree, uris = {top: stat}, {top: uri}
    entries: Iterable[Entry] = entries_under(env, uri) if stat.is_directory else ()
    for entry in choice.among(uri, entries) if choice and stat.is_directory else entries:
        name = f"{top}/{entry.name}"
        if name in tree or "\0" in name or not is_plain(name, empty_parts=False):
            cause = "is both a file and a folder" if name in tree else "is not a plain path"
            raise InvalidArgumentError(
                f"no local folder can stand for {redact(uri)}: {entry.name!r} {cause}; rename it"
            )
        tree[name] = entry.stat or FileStatistics()
        uris[name] = entry.uri if isinstance(entry, PendingEntry) else under(uri, entry.name)
    return tree, uris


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
