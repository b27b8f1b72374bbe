"""``install``: a plain scheme goes through tfvfs in the other libraries of a job."""

import functools
import inspect
import os
import time
import types
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from tfvfs._system import logger, scheme_name, split_uri, when_imported
from tfvfs._trainers import StrayFolders, patch_dcp, patch_lightning
from tfvfs.plugins import Env, default_env
from tfvfs.plugins._internal import register_in_fsspec
from tfvfs.status import AlreadyExistsError, InvalidArgumentError, StatusError

T = TypeVar("T")

_DRAIN_SECONDS = 10

_installed: dict[str, Env | None] = {}
_watchers: list[StrayFolders] = []


def install(scheme: str, *, env: Env | None = None) -> None:
    """Makes other libraries read and write ``scheme://`` through ``env``, from now on.

    It covers fsspec, and so pandas, Dask, Lightning, ``torch.distributed.checkpoint``,
    ``datasets`` and UPath; TensorBoard's writers; and TensorFlow. It imports none of them, and
    each may be imported before or after. A process that is spawned has to call it again.

    Calling it again switches to that ``env``. Raises UNIMPLEMENTED for an unknown scheme.
    """
    name = scheme_name(scheme)
    if name in ("file", "tfvfs"):
        raise InvalidArgumentError(f"{name}:// needs no install; name a scheme such as s3")
    (env or default_env()).get_configuration(name)  # It starts no driver.
    is_first = not _installed
    _installed[name] = env
    if is_first:
        for module, patch in _PATCHES.items():
            when_imported(module, functools.partial(_apply, patch))
        _watchers.append(StrayFolders(_installed))
    for module, attach in _LIBRARIES.items():
        when_imported(module, functools.partial(attach, name))


def _apply(patch: Callable[[Any], None], module: Any) -> None:
    try:
        patch(module)
    except (AttributeError, TypeError) as error:
        logger().warning("tfvfs's patch does not fit this %s: %s", module.__name__, error)


def _env(scheme: str) -> Env:
    return _installed[scheme] or default_env()


def _fsspec(scheme: str, fsspec: Any) -> None:
    register_in_fsspec(scheme, _installed[scheme])


def _tensorflow(scheme: str, tensorflow: Any) -> None:
    from tfvfs.bridge import register

    try:
        register(scheme, env=_env(scheme))
    except AlreadyExistsError:
        logger().info("TensorFlow serves %s:// by itself", scheme)
    except StatusError as error:  # The job's other libraries are served all the same.
        logger().warning("TensorFlow will not reach %s:// through tfvfs: %s", scheme, error)


def _tensorboard(scheme: str, gfile: Any) -> None:
    """This is what it uses without TensorFlow. For S3 it would prefer boto3 to fsspec."""
    gfile.register_filesystem(scheme, gfile.FSSpecFileSystem())


def _tensorboard_files(gfile: Any) -> None:
    """Gives it our GFile to write with. Its own would publish the log again for each event."""
    from tfvfs.gfile import GFile

    class TensorBoardFile(gfile.GFile):  # type: ignore[misc]
        def __new__(cls, filename: Any = "", mode: str = "r") -> Any:
            if "w" in mode and (scheme := _installed_scheme(filename)):
                return GFile(filename, mode, env=_env(scheme))
            return super().__new__(cls)

    gfile.GFile = TensorBoardFile


def _tensorboard_writers(module: Any) -> None:
    """Publishes the log of a writer that is never closed, with the events that are still queued.
    It also makes a ``close`` that has failed raise again."""
    original, close = module._AsyncWriterThread.__init__, module._AsyncWriter.close
    if list(inspect.signature(original).parameters)[1:3] != ["queue", "record_writer"]:
        raise TypeError("its thread has other arguments")

    def is_ours(record_writer: object) -> bool:
        file = getattr(record_writer, "_writer", None)
        return _installed_scheme(getattr(file, "name", None)) is not None

    @functools.wraps(close)
    def close_again(self: Any) -> None:
        close(self)
        if is_ours(getattr(self, "_writer", None)):
            self._writer.close()

    @functools.wraps(original)
    def init(self: Any, queue: Any, record_writer: Any, *arguments: Any, **options: Any) -> None:
        def finish(worker: Any) -> None:
            deadline = time.monotonic() + _DRAIN_SECONDS  # Another thread may keep adding events.
            while worker.is_alive() and queue.unfinished_tasks and time.monotonic() < deadline:
                time.sleep(0.01)
            if worker.is_alive():
                record_writer.flush()

        original(self, queue, record_writer, *arguments, **options)
        if is_ours(record_writer):
            _at_end(self, finish)

    module._AsyncWriterThread.__init__, module._AsyncWriter.close = init, close_again


def _installed_scheme(path: object) -> str | None:
    scheme = split_uri(os.fsdecode(path))[0] if isinstance(path, str | bytes) else None
    return scheme if scheme in _installed else None


def _is_served(path: object) -> bool:
    return _installed_scheme(path) is not None


def _at_end(owner: T, callback: Callable[[T], None]) -> None:
    """Unlike an ``atexit`` handler, it is also called in a worker that multiprocessing forked."""
    from multiprocessing.util import Finalize

    def call() -> None:
        if (alive := reference()) is not None:
            callback(alive)

    reference = weakref.ref(owner)
    Finalize(None, call, exitpriority=0)


class _LogFactory:
    """What tensorboardX asks of a scheme."""

    def __init__(self, scheme: str) -> None:
        self._scheme = scheme

    def open(self, path: str) -> Any:
        from tfvfs.gfile import GFile

        # It would call fsync on anything that has a fileno method.
        log = GFile(path, "wb", env=_env(self._scheme))
        _at_end(log, lambda file: None if file.closed else file.flush())
        return types.SimpleNamespace(write=log.write, flush=log.flush, close=log.close)

    def directory_check(self, path: str) -> None:
        _env(self._scheme).recursively_create_dir(path)


def _tensorboard_x(scheme: str, record_writer: Any) -> None:
    record_writer.register_writer_factory(scheme, _LogFactory(scheme))


def _upath(module: Any) -> None:
    """UPath leaves a rename to our ``mv``, which would put a folder inside one that exists."""
    original = module.UPath.rename

    @functools.wraps(original)
    def rename(self: Any, target: Any, **options: Any) -> Any:
        if options or not (_is_served(str(self)) and self.is_dir()):
            return original(self, target, **options)
        goal = self.with_segments(target)
        if goal.protocol != self.protocol or not goal.is_dir():
            return original(self, target)
        self.fs.mv(f"{self.path}/", goal.path, recursive=True)
        return goal

    module.UPath.rename = rename


_LIBRARIES = {
    "fsspec": _fsspec,
    "tensorflow": _tensorflow,
    "tensorboard.compat.tensorflow_stub.io.gfile": _tensorboard,
    "tensorboardX.record_writer": _tensorboard_x,
}
_PATCHES: dict[str, Callable[[Any], None]] = {
    "upath.core": _upath,
    "torch.distributed.checkpoint._fsspec_filesystem": functools.partial(patch_dcp, _is_served),
    **dict.fromkeys(
        (
            f"{name}.callbacks.model_checkpoint"
            for name in ("lightning.pytorch", "pytorch_lightning")
        ),
        functools.partial(patch_lightning, _is_served),
    ),
    "tensorboard.compat.tensorflow_stub.io.gfile": _tensorboard_files,
    "tensorboard.summary.writer.event_file_writer": _tensorboard_writers,
}
