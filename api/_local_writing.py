"""``local_path(uri, "w")``: where the user's files wait, and how they are published."""

import contextlib
import functools
import os
import re
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping

from tfvfs._local_watching import own_publication
from tfvfs._system import layouts, liveness, logger, redact, scheme_of, under, without_final_slash
from tfvfs.cache._internal import remove_tree
from tfvfs.filesystems import FileCopy, Publication, Situation
from tfvfs.plugins import Env
from tfvfs.status import (
    FailedPreconditionError,
    InvalidArgumentError,
    StatusError,
    UnimplementedError,
)
from tfvfs.status._internal import reworded

_UNFINISHED_SAVE = ".orbax-checkpoint-tmp"
_STAGING = re.compile(rf"\.?tfvfs-(making|unpublished)-([0-9a-f]{{8}})-({liveness.ID})")


class Staging:
    """A folder in ``home`` for what one block makes. Its name says whether the block has ended.

    One that was still being made is removed once its writer is dead. One that is unpublished stays
    until the same files have been published at that URI.
    """

    def __init__(self, env: Env, uri: str, home: str, writer: str) -> None:
        self._home, self._writer = home, writer
        self._target = f"{zlib.crc32(os.fsencode(env.canonical_uri(uri))):08x}"
        # Beside a local target it must not pass for data.
        self._start = layouts.OURS if scheme_of(uri) == "file" else "tfvfs-"
        self.path = self._named("making")

    def _named(self, state: str) -> str:
        return os.path.join(self._home, f"{self._start}{state}-{self._target}-{self._writer}")

    def make(self) -> None:
        for path, _ in self._abandoned("making"):
            remove_tree(path)
        os.makedirs(self.path, 0o700)

    def touch(self) -> None:
        os.utime(self.path)

    def keep(self) -> None:
        """From now on it outlasts this process."""
        os.rename(self.path, kept := self._named("unpublished"))
        self.path = kept

    def remove_with_superseded(self) -> None:
        ours = _files_in(self.path)
        for path, target in self._abandoned("unpublished"):
            if target == self._target and _files_in(path) <= ours:
                remove_tree(path)
        remove_tree(self.path)

    def _abandoned(self, state: str) -> list[tuple[str, str]]:
        found = []
        with contextlib.suppress(OSError), os.scandir(self._home) as entries:
            for entry in entries:
                if (match := _STAGING.fullmatch(entry.name)) and match[1] == state:
                    is_silent = time.time() - entry.stat().st_mtime > liveness.DAY
                    is_elsewhere = not match[3].startswith(liveness.machine())
                    if liveness.has_ended(match[3]) or (is_elsewhere and is_silent):
                        found.append((entry.path, match[2]))
        return found


def _files_in(top: str) -> set[str]:
    return {os.path.join(folder[len(top) :], n) for folder, _, names in os.walk(top) for n in names}


@contextlib.contextmanager
def writing(env: Env, uri: str, name: str, staging: Staging, replace: bool) -> Iterator[str]:
    owner, path = os.getpid(), os.path.join(staging.path, name)
    if uri.endswith("/"):
        os.mkdir(path)
    with liveness.Heartbeat(staging.touch, 600):
        try:
            yield path
        except BaseException as error:
            if os.getpid() == owner and isinstance(error, Exception):
                remove_tree(staging.path)
            elif os.getpid() == owner:  # Ctrl-C may come when all the work is done.
                staging.keep()
                _tell_where(staging, error)
            raise
        if os.getpid() != owner:
            return
        staging.keep()
        try:
            with own_publication():
                _publish(env, staging.path, name, without_final_slash(uri), replace)
        except StatusError as error:
            if not _files_in(staging.path):
                remove_tree(staging.path)
                raise
            message = f"{error.message}; what was written is kept in {staging.path}"
            raise reworded(error, message, error.filename) from error.__cause__
        except BaseException as error:
            _tell_where(staging, error)
            raise
    staging.remove_with_superseded()


def _tell_where(staging: Staging, error: BaseException) -> None:
    if not _files_in(staging.path):
        return remove_tree(staging.path)
    error.add_note(note := f"what was written is kept in {staging.path}")
    logger().warning("it was interrupted before all was published; %s", note)


def _publish(env: Env, staging: str, name: str, uri: str, replace: bool) -> None:
    path, parent = os.path.join(staging, name), uri.removesuffix(name)
    beside = sorted({*os.listdir(staging)} - {name})
    made = _files_in(path) if os.path.isdir(path) else {name} if os.path.lexists(path) else set()
    if not made:
        hint = f", only {beside[0]} beside it; wait there for the save to finish" if beside else ""
        raise FailedPreconditionError(f"nothing was made at the local path for {redact(uri)}{hint}")
    if unfinished := next((one for one in _files_in(staging) if _UNFINISHED_SAVE in one), None):
        raise FailedPreconditionError(
            f"the save for {redact(uri)} has not finished, since it has left {unfinished}; "
            "wait for it inside the block"
        )
    if beside and (parent == uri or parent.endswith("://")):
        raise InvalidArgumentError(f"files were made beside {redact(uri)}, which has no parent")
    if not (beside or os.path.isdir(path)):
        return _publish_one(env, path, uri, parent)
    source, folder, tree = (staging, parent, f"{name}/") if beside else (path, uri, "")
    plan = env.plan_copy(source, folder, is_new=True)  # The commit looks at what is there.
    if plan.refusals:
        raise plan.refusals[0]
    start = len(under(folder, "x")) - 1
    files = {file.target[start:]: file for file in plan.files}
    replaced = tree if replace and os.path.isdir(path) else None
    private = plan.private.items()
    publication = Publication(
        files=files,
        folders=[one[start:] for one in plan.directories if one[start:]],
        limits={one[start:]: limit for one, limit in private if one[start:] or not beside},
        tree=replaced,
        check=functools.partial(_check, redact(uri), files, replaced),
    )
    env.publish(folder, publication)


def _publish_one(env: Env, path: str, uri: str, parent: str) -> None:
    """One file appears whole by itself."""
    if env.needs_directories(uri) and parent != uri and not parent.endswith("://"):
        env.recursively_create_dir(parent)
    if parent != uri and not parent.endswith("://"):
        name, beside = os.path.basename(path), []
        # A role may write what it may not list.
        with contextlib.suppress(PermissionError, FileNotFoundError, UnimplementedError):
            env.settle(parent)
            if layouts.weights(name) and not layouts.may_be_a_sample(name):
                beside = env.get_children(parent)
        _refuse_rivals(redact(uri), [name], {*beside} - {name}, "remove it")
    env.copy_file(path, uri)


def _check(
    uri: str, files: Mapping[str, FileCopy], replaced: str | None, situation: Situation
) -> list[str]:
    doomed = [n for n in situation.existing if replaced is not None and n.startswith(replaced)]
    staying = situation.existing.keys() - doomed
    for name in (n for n in files if n in staying and situation.existing[n].is_link):
        raise FailedPreconditionError(
            f"cannot publish {uri}: {name} there is a symbolic link, which could lead out of it; "
            "remove that, or pass replace=True"
        )
    _refuse_rivals(uri, files, staying - files.keys(), "pass replace=True")
    return doomed


def _refuse_rivals(uri: str, new: Iterable[str], staying: Iterable[str], advice: str) -> None:
    if rivals := layouts.rival_weights(new, staying):
        raise FailedPreconditionError(
            f"cannot publish {uri}: {rivals[0]} there is from an earlier save, and could be loaded "
            f"in place of the new weights; {advice}, or choose another folder"
        )
