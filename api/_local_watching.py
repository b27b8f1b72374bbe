"""Noticing that a local folder was published again while a ``local_path`` block read it.

Such a block is given the folder itself, so there is no copy that could stay as it was.
"""

import collections
import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar

from tfvfs._system import anchored, layouts, without_final_slash
from tfvfs.status import AbortedError

_WATCHED_FILES = 10_000  # The nearest to the top. A model has far fewer.

_Files = dict[str, tuple[int, int, int]]

_open_watches = ContextVar[tuple["Watch", ...]]("watches", default=())


class Watch:
    def __init__(self, folder: str) -> None:
        self._folder = without_final_slash(anchored(folder))
        self.reset()

    def reset(self) -> None:
        self._files, in_change = _identities(self._folder)
        self.is_unborn = bool(in_change) and not self._files
        """Whether it holds nothing but our working files."""
        self.folders_in_change = sorted({self._folder, *in_change})
        """Those that hold such files, and the top, where one may have come since."""

    def is_disturbed(self) -> bool:
        """Whether one file has been replaced, and another that may belong with it has been replaced
        or deleted, or is about to be. Or whether all have given way to files of other names."""
        is_in_a_commit = any(map(_has_spares, {*map(os.path.dirname, self._files)}))
        replaced, deleted = [], []
        for path, (inode, changed, size) in self._files.items():
            try:
                now = os.stat(path)
            except OSError:
                deleted.append(path)
                continue
            # A freed inode may be used again, so a file that has not grown counts too.
            is_rewritten = now.st_mtime_ns != changed and now.st_size <= size
            if now.st_ino != inode or is_rewritten:
                replaced.append(path)
        if len(deleted) == len(self._files) > 1 and not any(map(layouts.bundle_prefix, deleted)):
            folders = {*map(os.path.dirname, deleted)}
            return not folders.isdisjoint(map(os.path.dirname, _identities(self._folder)[0]))
        if len(replaced) != 1:
            return bool(replaced)
        is_telling = layouts.is_of_a_model(replaced[0])
        beside = (is_telling or os.path.dirname(p) == os.path.dirname(replaced[0]) for p in deleted)
        return is_in_a_commit or any(beside)

    @contextlib.contextmanager
    def guarding(self) -> Iterator[None]:
        _open_watches.set((*_open_watches.get(), self))
        try:
            yield
        except Exception:
            self._refuse_if_disturbed()  # That may be why the block has failed.
            raise
        finally:
            _open_watches.set(tuple(one for one in _open_watches.get() if one is not self))
        self._refuse_if_disturbed()

    def _refuse_if_disturbed(self) -> None:
        if self.is_disturbed():
            raise AbortedError(
                f"files of {self._folder} were replaced during the block, which may have read "
                "some of each version; read it again",
                filename=self._folder,
            )


def _has_spares(folder: str) -> bool:
    with contextlib.suppress(OSError):
        ours = filter(layouts.is_ours, os.listdir(folder))
        return any(name.rpartition(".")[2].isdigit() for name in ours)
    return False


@contextlib.contextmanager
def own_publication() -> Iterator[None]:
    """What a block publishes itself does not count against it."""
    undisturbed = [watch for watch in _open_watches.get() if not watch.is_disturbed()]
    try:
        yield
    finally:
        for watch in undisturbed:
            watch.reset()


def _identities(top: str) -> tuple[_Files, set[str]]:
    files: _Files = {}
    in_change = set()
    waiting = collections.deque([top])
    while waiting and len(files) < _WATCHED_FILES:
        with contextlib.suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in entries:
                if len(files) == _WATCHED_FILES:
                    break
                name = entry.path[len(top) + 1 :]
                if layouts.is_ours(entry.name):
                    in_change.add(os.path.dirname(entry.path))
                elif entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                elif not (layouts.names_the_latest(entry.name) or layouts.is_incidental(name)):
                    with contextlib.suppress(OSError):
                        found = entry.stat()
                        files[entry.path] = found.st_ino, found.st_mtime_ns, found.st_size
    return files, in_change
