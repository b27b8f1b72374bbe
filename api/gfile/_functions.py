"""The functions of ``tf.io.gfile``, with TensorFlow's arguments, results and codes."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from tfvfs._system import Uri, Walk, layouts, one_or_many, redact, spelt_uri, uri_text
from tfvfs.filesystems import FileStatistics
from tfvfs.plugins import Env, default_env
from tfvfs.status import AlreadyExistsError, InvalidArgumentError, NotFoundError, StatusError
from tfvfs.status._internal import ABSENT

Path = Uri | bytes


def as_text(path: Path) -> str:
    return uri_text(cast(Uri, path))


def existing(path: Path, env: Env | None) -> tuple[Env, str]:
    """Finds a checkpoint's file by the doubled slash that it was saved with, as the bridge does."""
    env, uri = env or default_env(), as_text(path)
    if "//" not in uri.partition("://")[2]:
        return env, uri
    from tfvfs.formats._internal import as_saved  # It imports NumPy.

    with contextlib.suppress(InvalidArgumentError):  # The store may have no such keys.
        if as_saved(uri) == uri or env.path_exists(uri):
            return env, uri
    return env, as_saved(uri)


def exists(path: Path, *, env: Env | None = None) -> bool:
    """Whether a file or a directory is there."""
    env, uri = existing(path, env)
    return env.path_exists(uri)


def isdir(path: Path, *, env: Env | None = None) -> bool:
    """Whether a directory is there. A denial or an outage raises, where TensorFlow says False."""
    try:
        return (env or default_env()).is_directory(as_text(path))
    except ABSENT:
        return False


def stat(path: Path, *, env: Env | None = None) -> FileStatistics:
    """``length``, ``mtime_nsec`` and ``is_directory``."""
    env, uri = existing(path, env)
    return env.stat(uri)


def listdir(path: Path, *, env: Env | None = None) -> list[str]:
    """The names in a directory, sorted. NOT_FOUND for anything that is not one."""
    with _invalid_is_missing(as_text(path)):
        names = (env or default_env()).get_children(as_text(path))
    return [name for name in names if not layouts.is_ours(name)]


@contextlib.contextmanager
def _invalid_is_missing(uri: str) -> Iterator[None]:
    try:
        yield
    except ABSENT as error:
        raise NotFoundError(error.message, filename=redact(uri)) from error.__cause__


def walk(
    top: Path,
    topdown: bool = True,
    onerror: Callable[[StatusError], object] | None = None,
    *,
    env: Env | None = None,
) -> Iterator[tuple[str, list[str], list[str]]]:
    """``(directory, subdirectories, files)`` for a tree, at one listing for each directory."""
    env = env or default_env()

    def visit(uri: str) -> tuple[tuple[str, list[str], list[str]], Iterable[str]] | None:
        try:
            with _invalid_is_missing(uri):
                entries = sorted(env.scan(uri, stats=False), key=lambda entry: entry.name)
        except NotFoundError as error:
            if onerror is not None:
                onerror(error)
            return None
        entries = [entry for entry in entries if not layouts.is_ours(entry.name)]
        directories = [entry.name for entry in entries if entry.is_directory]
        files = [entry.name for entry in entries if not entry.is_directory]
        return (uri, directories, files), (join(uri, name) for name in directories)

    return Walk(as_text(top), visit, topdown)


def glob(pattern: Path | Iterable[Path], *, env: Env | None = None) -> list[str]:
    """The paths that match a pattern, or each of several."""
    env = env or default_env()
    return [path for one in one_or_many(pattern) for path in env.get_matching_paths(as_text(one))]


def join(path: Any, *paths: Any) -> Any:
    """``os.path.join``, which suits URIs as well."""
    return os.path.join(*(spelt_uri(part) or part for part in (path, *paths)))


def mkdir(path: Path, *, env: Env | None = None) -> None:
    """Makes one directory. It is no error if something has that name."""
    with contextlib.suppress(AlreadyExistsError):
        (env or default_env()).create_dir(as_text(path))


def makedirs(path: Path, *, env: Env | None = None) -> None:
    """Makes a directory and its parents."""
    (env or default_env()).recursively_create_dir(as_text(path))


def remove(path: Path, *, env: Env | None = None) -> None:
    """Deletes a file."""
    env, uri = existing(path, env)
    env.delete_file(uri)


def rmtree(path: Path, *, env: Env | None = None) -> None:
    """Deletes a tree, or a file."""
    with _invalid_is_missing(as_text(path)):
        (env or default_env()).delete_recursively(as_text(path))


def copy(src: Path, dst: Path, overwrite: bool = False, *, env: Env | None = None) -> None:
    """Copies a file. ALREADY_EXISTS if ``dst`` exists, unless ``overwrite``."""
    env, source = existing(src, env)
    _refuse_to_overwrite(env, "copy", as_text(dst), overwrite)
    env.copy_file(source, as_text(dst), overwrite=overwrite)


def rename(src: Path, dst: Path, overwrite: bool = False, *, env: Env | None = None) -> None:
    """Moves a file or a directory. ALREADY_EXISTS if ``dst`` exists, unless ``overwrite``."""
    (env, source), target = existing(src, env), as_text(dst)
    _refuse_to_overwrite(env, "rename", target, overwrite)
    if env.is_directory(source):
        env.rename_dir(source, target)
    else:
        env.rename_file(source, target, overwrite=overwrite)


def _refuse_to_overwrite(env: Env, operation: str, target: str, overwrite: bool) -> None:
    """As in TensorFlow, this comes ahead of any other error."""
    if not overwrite and env.path_exists(target):
        raise AlreadyExistsError(
            f"{operation} to {redact(target)}: it exists; pass overwrite=True to replace it",
            filename=redact(target),
        )


def get_registered_schemes(*, env: Env | None = None) -> list[str]:
    """The schemes, with "" for bare paths."""
    return ["", *(env or default_env()).schemes()]
