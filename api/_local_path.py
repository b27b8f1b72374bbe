"""``local_path``: a real file or folder, for libraries that take nothing else."""

import contextlib
import os
import re
import stat as modes
import tempfile
from collections.abc import Iterator
from typing import Any

from tfvfs._listing import entries_under
from tfvfs._system import (
    Uri,
    is_plain,
    logger,
    parallel_map,
    redact,
    scheme_of,
    split_uri,
    stopping,
    under,
    uri_text,
    user_cache_folder,
    without_final_slash,
)
from tfvfs.cache import CacheConfig
from tfvfs.cache._internal import Copy, DiskFolder, disk_folder, remove_tree
from tfvfs.filesystems import FileCopy, FileStatistics
from tfvfs.plugins import Env, default_env
from tfvfs.status import (
    AbortedError,
    Code,
    FailedPreconditionError,
    InvalidArgumentError,
    StatusError,
    UnimplementedError,
    error_class,
)
from tfvfs.status._internal import NotDirectoryError, builtin_code, reworded

_ATTEMPTS = 3
_FILES_AT_ONCE = 16
# The small files by which a reader finds the others.
_INDEX = re.compile(r"(\.(json|index|metadata|pb)|/checkpoint)\Z")

_Tree = dict[str, FileStatistics]


@contextlib.contextmanager
def local_path(uri: Uri, mode: str = "r", *, env: Env | None = None) -> Iterator[str]:
    """A path on this machine that stands for a file or a folder, during a ``with`` block.

    With "r" it is a read-only copy of the newest version, under its own name. The copy lies in
    the cache's ``disk_dir``, or else in the user's cache folder. All processes share it, and it is
    downloaded again only once it has changed. RESOURCE_EXHAUSTED if it does not fit under
    ``disk_max_bytes``. A local URI gives its own path.

    With "w" nothing is at the path yet, or an empty folder if ``uri`` ends in a slash. If the block
    ends without an exception, the file or tree that was made there is published, and so is
    whatever was made beside it. Each file appears whole. Other files of an existing folder stay.
    """
    env, text = env or default_env(), uri_text(uri)
    if mode not in ("r", "w", "rb", "wb"):
        raise InvalidArgumentError(f'local_path takes the mode "r" or "w", not {mode!r}')
    if not text:
        raise InvalidArgumentError('the path is empty; the working directory is "."')
    with (_reading if "r" in mode else _writing)(env, text) as path:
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
        env.stat(uri)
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


def _current_copy(env: Env, uri: str, disk: DiskFolder, attempts: int = _ATTEMPTS) -> Copy:
    tree, store = _listed(env, uri), env.store_id(scheme_of(uri))
    wanted = {name: _version(stat) for name, stat in tree.items()}
    try:
        with disk.copies.place(store, env.canonical_uri(uri)) as place:
            held = [(one, _intact(one)) for one in disk.copies.held(place)]
            held.sort(key=lambda pair: _shared_bytes(tree, pair[1]) + (pair[1] == wanted))
            base, versions = held.pop() if held else (None, {})
            for other, _ in held:
                disk.discard(other)
            if base and versions == wanted and None not in wanted.values():
                base.touch()
                return base
            with contextlib.ExitStack() as stack:
                if base:
                    stack.callback(disk.discard, base)
                copy = _reserved(env, tree, disk, place, base, versions)
                _download(env, uri, tree, disk, copy, base, versions, store is not None)
                return copy
    except AbortedError:  # A file has changed since the listing.
        if attempts == 1:
            raise
    return _current_copy(env, uri, disk, attempts - 1)


def _listed(env: Env, uri: str) -> _Tree:
    """Each file and folder by its path in the copy. Folders come before their content."""
    top = _name_of(uri)
    tree = {top: env.stat(uri)}
    for entry in entries_under(env, uri) if tree[top].is_directory else ():
        name = f"{top}/{entry.name}"
        if name in tree or "\0" in name or not is_plain(name, empty_parts=False):
            cause = "is both a file and a folder" if name in tree else "is not a plain path"
            raise InvalidArgumentError(
                f"no local folder can stand for {redact(uri)}: {entry.name!r} {cause}; rename it"
            )
        tree[name] = entry.stat or FileStatistics()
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
    return versions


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
    uri: str,
    tree: _Tree,
    disk: DiskFolder,
    copy: Copy,
    base: Copy | None,
    versions: dict[str, Any],
    reusable: bool,
) -> None:
    # The copy is the cache here, so its blocks need no keeping.
    ahead = env.cache_config.read_ahead_max_bytes
    client = env.new_client(CacheConfig(0, read_ahead_max_bytes=ahead), stats=True)
    client = client if reusable else env

    def fetch(name: str) -> None:
        path, stat = os.path.join(copy.content, name), tree[name]
        if base and _is_shared(stat, versions.get(name)):
            with contextlib.suppress(OSError):  # The disk may have no hard links.
                return os.link(os.path.join(base.content, name), path)
        with (
            client.open_version(under(uri, name.partition("/")[2]), stat) as source,
            open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444), "wb") as file,
        ):
            for piece in source.pieces(0, stat.length):
                stopping.check()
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
            copy.finish({n: [_version(tree[n]), *facts] for n, facts in _on_disk(copy).items()})
    except BaseException:
        disk.discard(copy)
        raise


# Writing.


@contextlib.contextmanager
def _writing(env: Env, uri: str) -> Iterator[str]:
    if env.capabilities(scheme_of(uri)).read_only:
        raise UnimplementedError(f"write {redact(uri)}: this scheme is read-only")
    if scheme_of(uri) == "file":  # The block may change the working directory.
        uri = os.path.join(os.getcwd(), split_uri(uri)[1])
    name, owner = _name_of(uri), os.getpid()
    with _staging(env, uri) as staging:
        path = os.path.join(staging, name)
        if uri.endswith("/"):
            os.mkdir(path)
        yield path
        if os.getpid() != owner:
            return
        try:
            _publish(env, staging, name, without_final_slash(uri))
        except StatusError as error:
            if not os.listdir(staging):
                raise
            kept = tempfile.mkdtemp(prefix="tfvfs-unpublished-", dir=_home(env, uri))
            os.chmod(staging, 0o700)
            os.replace(staging, kept)
            message = f"{error.message}; what was written is kept in {kept}"
            raise reworded(error, message, error.filename) from error.__cause__


def _home(env: Env, uri: str) -> str:
    """Where the files wait: on the disk that a local target is on, or else in the cache."""
    if scheme_of(uri) != "file":
        return os.path.dirname(_disk(env).path)
    return os.path.dirname(os.path.abspath(split_uri(uri)[1]))


@contextlib.contextmanager
def _staging(env: Env, uri: str) -> Iterator[str]:
    home, owner = _home(env, uri), os.getpid()
    if scheme_of(uri) == "file":
        env.recursively_create_dir(home)
        env.create_dir(staging := os.path.join(home, f".tfvfs-{os.urandom(8).hex()}.tmp"))
        try:
            yield staging
        finally:
            if os.getpid() == owner:
                remove_tree(staging)
        return
    disk = _disk(env)
    with _on_this_disk(uri, home), disk.copies.place("writing") as place:
        for other in disk.copies.held(place):  # Those that are not in use have lost their process.
            disk.discard(other)
        copy = disk.new_copy(place, [], 0)
    try:
        yield copy.content
    finally:
        disk.discard(copy)


def _publish(env: Env, staging: str, name: str, uri: str) -> None:
    made = sorted(os.listdir(staging))
    if not made:
        raise FailedPreconditionError(f"nothing was made at the local path for {redact(uri)}")
    parent = uri.removesuffix(name)
    if made != [name] and (parent == uri or parent.endswith("://")):
        raise InvalidArgumentError(f"files were made beside {redact(uri)}, which has no parent")
    promises = env.capabilities(scheme := scheme_of(uri))
    needs_folders = not promises.object_store or env.get_configuration(scheme, "strict")
    if needs_folders and parent != uri and not parent.endswith("://"):
        env.recursively_create_dir(parent)
    files, folders = list[FileCopy](), list[str]()
    for one in made:
        source, target = os.path.join(staging, one), uri if one == name else parent + one
        if not os.path.isdir(source):
            files.append(FileCopy(source, target))
            continue
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if not env.is_directory(target):
                raise NotDirectoryError(f"a folder was made for {redact(target)}, which is a file")
        plan = env.plan_copy(source, target)
        if plan.refusals:
            raise plan.refusals[0]
        files, folders = files + plan.files, folders + plan.directories
    list(parallel_map(env.recursively_create_dir, folders))
    for last in (False, True):
        some = [file for file in files if bool(_INDEX.search(file.source)) is last]
        list(parallel_map(env.run_copy, some, _FILES_AT_ONCE))
    for index in (file.target for file in files if file.target.endswith(".index.json")):
        with contextlib.suppress(StatusError):
            if env.path_exists(whole := index.removesuffix(".index.json")):
                message = "%s is left from an earlier save, and transformers prefers it to %s"
                logger().warning(message, redact(whole), redact(index))
