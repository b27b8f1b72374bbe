"""Every patch of TensorFlow. Each leans on something private, so one that no longer fits is logged
and left out. ``TFVFS_BRIDGE_SKIP_PATCHES`` turns off those that it names, or ``all``."""

import functools
import importlib
import math
import os
import threading
from collections.abc import Callable
from typing import Any

from tfvfs._system import logger, redact, split_uri, when_imported
from tfvfs.bridge._operations import Operations
from tfvfs.status import InvalidArgumentError, UnimplementedError

THREADED_BYTES = 1 << 32
BUFFER_BYTES = 4 << 20  # With less, a cold file of a few MiB takes more round trips.
_UNSPECIFIED = -1
_SWITCH = "TFVFS_BRIDGE_SKIP_PATCHES"


def chosen_patches() -> set[str]:
    skipped = set(os.environ.get(_SWITCH, "").replace(",", " ").split())
    if unknown := skipped - {"all", *_PATCHES}:
        raise InvalidArgumentError(
            f"{_SWITCH} names {min(unknown)}; the patches are {', '.join(_PATCHES)}"
        )
    return set() if "all" in skipped else set(_PATCHES) - skipped


def apply_patch(name: str, tf: Any, operations: Operations) -> None:
    try:
        _PATCHES[name](tf, operations)
    except (ImportError, AttributeError, TypeError) as error:
        logger().warning("the bridge's patch %s does not fit this TensorFlow: %s", name, error)


def _large_tensors(tf: Any, operations: Operations) -> None:
    """Steers around the one known place where TensorFlow waits for our callbacks with the GIL held.

    Its checkpoint reader fetches a tensor of 4 GiB or more on threads of its own, and
    ``CheckpointReader.get_tensor`` waits for them without letting go of the GIL. The restore op
    reads the same bytes, and does let go.
    """
    module: Any = importlib.import_module("tensorflow.python.training.py_checkpoint_reader")

    if not hasattr(module.CheckpointReader, "get_tensor"):
        raise AttributeError("its CheckpointReader has no get_tensor")

    class CheckpointReader(module.CheckpointReader):  # type: ignore[misc]
        def __init__(self, prefix: bytes) -> None:
            super().__init__(prefix)
            self._prefix = prefix
            self._large: dict[str, Any] | None = None

        def get_tensor(self, tensor_str: str | bytes) -> Any:
            if self._large is None:
                self._large = self._find_large()
            if (dtype := self._large.get(os.fsdecode(tensor_str))) is None:
                return super().get_tensor(tensor_str)
            with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                names = {"tensor_names": [tensor_str], "shape_and_slices": [""]}
                return session.run(
                    tf.raw_ops.RestoreV2(prefix=self._prefix, dtypes=[dtype], **names)
                )[0]

        def _find_large(self) -> dict[str, Any]:
            if split_uri(os.fsdecode(self._prefix))[0] not in operations.envs:
                return {}
            shapes = self.get_variable_to_shape_map()
            return {
                name: dtype
                for name, dtype in self.get_variable_to_dtype_map().items()
                if math.prod(shapes[name]) * dtype.size >= THREADED_BYTES
            }

    module.CheckpointReader = CheckpointReader


def _record_buffer(tf: Any, operations: Operations) -> None:
    """Gives ``TFRecordDataset`` a buffer that suits us on ``s3://``.

    Unless told a size, TensorFlow reads such a file through 127 MiB of fresh memory, and yields no
    record until that is full. It suits a driver with no read-ahead. Ours has one.
    Other schemes, and a ``buffer_size`` that the program gives, are left as they are.
    """
    readers: Any = importlib.import_module("tensorflow.python.data.ops.readers")
    # Releases without this default raise any size to 127 MiB.
    if getattr(readers, "_DEFAULT_TF_RECORD_BUFFER_SIZE_BYTES", None) != _UNSPECIFIED:
        return
    original = readers._TFRecordDataset.__init__

    @functools.wraps(original)
    def init(
        self: Any,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        *arguments: Any,
        **options: Any,
    ) -> None:
        if buffer_size is None:  # The names are a tensor, known only when the graph runs.
            on_s3 = tf.reduce_all(tf.strings.regex_full_match(filenames, "s3://.*"))
            buffer_size = tf.cast(tf.where(on_s3, BUFFER_BYTES, _UNSPECIFIED), tf.int64)
        original(self, filenames, compression_type, buffer_size, *arguments, **options)

    readers._TFRecordDataset.__init__ = init


def _readline(tf: Any, operations: Operations) -> None:
    """Makes ``tf.io.gfile.GFile.readline`` raise when a read fails.

    TensorFlow ignores the failure and returns what it has, and from then on nothing. A loop over
    the lines of a file would end early, as if the file did.
    """
    failures = operations.read_failures
    file_io: Any = importlib.import_module("tensorflow.python.lib.io.file_io")
    errors: Any = importlib.import_module("tensorflow.python.framework.errors_impl")
    error_type = errors.exception_type_from_error_code
    original = file_io.FileIO.readline

    @functools.wraps(original)
    def readline(self: Any) -> Any:
        if not (failure := vars(self).get("_tfvfs_failure")):
            failures[thread := threading.get_ident()] = None
            try:
                line = original(self)
            finally:
                failure = self._tfvfs_failure = failures.pop(thread, None)
            if not failure:
                return line
        code, message = failure
        raise error_type(int(code))(None, None, f"{message}; open the file again")

    file_io.FileIO.readline = readline


def _keras_weights(tf: Any, operations: Operations) -> None:
    """Makes two of Keras's saves raise, which would return and leave no weights on the store.

    For a legacy ``.h5`` it makes a local folder named ``s3:``. Of sharded weights it uploads only
    the list of shards, and deletes the shards.
    """

    def guard(name: str, what: str, is_lost: Callable[..., object], module: Any) -> None:
        original = getattr(module, name, None)
        if original is None:
            logger().warning(
                "the bridge's patch keras_weights does not fit this Keras: no %s", name
            )
            return

        @functools.wraps(original)
        def save(model: Any, filepath: Any, *arguments: Any, **options: Any) -> Any:
            if split_uri(str(filepath))[0] in operations.envs and is_lost(*arguments, **options):
                raise UnimplementedError(
                    f"Keras writes {what} to the local disk only; save to the path that "
                    f'`with tfvfs.local_path("{redact(str(filepath))}", "w") as path` gives'
                )
            return original(model, filepath, *arguments, **options)

        setattr(module, name, save)

    def is_sharded(max_shard_size: object = None, *_: object, **__: object) -> bool:
        return max_shard_size is not None

    legacy = functools.partial(guard, "save_model_to_hdf5", "a legacy .h5", lambda *_, **__: True)
    when_imported("keras.src.legacy.saving.legacy_h5_format", legacy)
    sharded = functools.partial(guard, "save_weights_only", "sharded weights", is_sharded)
    when_imported("keras.src.saving.saving_lib", sharded)


_PATCHES = {
    "keras_weights": _keras_weights,
    "large_tensors": _large_tensors,
    "record_buffer": _record_buffer,
    "readline": _readline,
}
