"""``register``, and the bridge's end at exit."""

import contextlib
import gc
import importlib
import re
import threading
from typing import Any

from tfvfs._system import process, scheme_name
from tfvfs.bridge import _library
from tfvfs.bridge._operations import Operations
from tfvfs.bridge._patches import apply_patch, chosen_patches
from tfvfs.plugins import Env, default_env
from tfvfs.status import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError

TENSORFLOW_SCHEME = re.compile(r"[a-z][a-z0-9.]*")

_lock = threading.Lock()
_operations: Operations | None = None


def import_tensorflow() -> Any:
    _library.require_built()
    try:
        return importlib.import_module("tensorflow")
    except ModuleNotFoundError as error:
        raise FailedPreconditionError(
            "the bridge serves TensorFlow, which is not installed; pip install tensorflow"
        ) from error


def register(scheme: str, *, env: Env | None = None) -> None:
    """Makes TensorFlow read and write ``scheme`` through ``env``, for the rest of the process.

    Registering again is harmless, and with an ``env`` it switches to that one. ALREADY_EXISTS
    for a scheme that TensorFlow serves by itself.
    """
    global _operations
    name = scheme_name(scheme)
    if not TENSORFLOW_SCHEME.fullmatch(name):
        raise InvalidArgumentError(
            f"TensorFlow takes {name}:// for a local path: its schemes have only letters, digits "
            "and dots. Register the driver under such a name"
        )
    tf = import_tensorflow()
    with _lock:
        bridged = _operations.envs.get(name) if _operations else None
        if bridged is None and name in tf.io.gfile.get_registered_schemes():
            raise AlreadyExistsError(
                f"TensorFlow already serves {name}://, and cannot be made to give it up; use it "
                "as it is, or register our driver under another scheme"
            )
        env = env or bridged or default_env()
        env.get_configuration(name)  # UNIMPLEMENTED if nothing serves it. It starts no driver.
        patches = chosen_patches()
        if _operations is None:
            _operations = Operations(tf.sysconfig.get_lib())
            process.at_exit(_operations, _shut)
            for patch in sorted(patches - {"record_buffer"}):
                apply_patch(patch, tf, _operations)
        _operations.envs[name] = env
        if bridged is None:
            try:
                _operations.library.offer(name)
                tf.experimental.register_filesystem_plugin(_library.PATH)
            except tf.errors.OpError as error:
                del _operations.envs[name]
                raise FailedPreconditionError(f"TensorFlow refused {name}://: {error}") from error
            if name == "s3" and "record_buffer" in patches:
                apply_patch("record_buffer", tf, _operations)


def _shut(operations: Operations) -> None:
    try:
        if operations.has_writers():
            _empty_tensorflows_buffers(import_tensorflow())
    finally:
        operations.library.shut()


def _empty_tensorflows_buffers(tf: Any) -> None:
    """These writers hold data until they are destroyed, which comes too late for Python to help."""
    methods = {
        tf.io.TFRecordWriter: "close",
        tf.summary.SummaryWriter: "flush",
        tf.compat.v1.summary.FileWriter: "flush",
    }
    kinds = tuple(methods)
    for writer in [found for found in gc.get_objects() if issubclass(type(found), kinds)]:
        with contextlib.suppress(Exception):  # It may be closed, or belong to a finished graph.
            getattr(writer, next(m for kind, m in methods.items() if isinstance(writer, kind)))()
