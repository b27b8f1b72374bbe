"""``install``: a plain scheme goes through tfvfs in the other libraries of a job."""

import functools
import types
from typing import Any

from tfvfs._system import logger, scheme_name, when_imported
from tfvfs.plugins import Env, default_env
from tfvfs.status import AlreadyExistsError, InvalidArgumentError, StatusError

_installed: dict[str, Env | None] = {}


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
    _installed[name] = env
    for module, attach in _LIBRARIES.items():
        when_imported(module, functools.partial(attach, name))


def _env(scheme: str) -> Env:
    return _installed[scheme] or default_env()


def _fsspec(scheme: str, fsspec: Any) -> None:
    _env(scheme).register_in_fsspec(scheme)


def _tensorflow(scheme: str, tensorflow: Any) -> None:
    from tfvfs.bridge import register

    try:
        register(scheme, env=_env(scheme))
    except AlreadyExistsError:
        logger().info("TensorFlow serves %s:// by itself", scheme)
    except StatusError as error:  # The job's other libraries are served all the same.
        logger().warning("TensorFlow will not reach %s:// through tfvfs: %s", scheme, error)


class _WholeWrites:
    """TensorBoard's adapter for fsspec, without ``append``. TensorBoard would call that for each
    event. Without it, it gathers the events, and writes the log at each flush."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter

    def __getattr__(self, name: str) -> Any:
        if name == "append":
            raise AttributeError(name)
        return getattr(self._adapter, name)


def _tensorboard(scheme: str, gfile: Any) -> None:
    """This is what it uses without TensorFlow. For S3 it would prefer boto3 to fsspec."""
    gfile.register_filesystem(scheme, _WholeWrites(gfile.FSSpecFileSystem()))


class _LogFactory:
    """What tensorboardX asks of a scheme."""

    def __init__(self, scheme: str) -> None:
        self._scheme = scheme

    def open(self, path: str) -> Any:
        from tfvfs.gfile import GFile

        # It would call fsync on anything that has a fileno method.
        log = GFile(path, "wb", env=_env(self._scheme))
        return types.SimpleNamespace(write=log.write, flush=log.flush, close=log.close)

    def directory_check(self, path: str) -> None:
        _env(self._scheme).recursively_create_dir(path)


def _tensorboard_x(scheme: str, record_writer: Any) -> None:
    record_writer.register_writer_factory(scheme, _LogFactory(scheme))


_LIBRARIES = {
    "fsspec": _fsspec,
    "tensorflow": _tensorflow,
    "tensorboard.compat.tensorflow_stub.io.gfile": _tensorboard,
    "tensorboardX.record_writer": _tensorboard_x,
}
