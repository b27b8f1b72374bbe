"""Every patch of TensorFlow. Each leans on something private, so one that no longer fits is logged
and left out. ``TFVFS_BRIDGE_SKIP_PATCHES`` turns off those that it names, or ``all``."""

import functools
import importlib
import inspect
import math
import os
import threading
import types
from collections.abc import Callable
from typing import Any, Self

from tfvfs._system import logger, redact, split_uri, when_imported
from tfvfs.bridge._operations import Failure, Operations
from tfvfs.status import Code, InvalidArgumentError, OutOfRangeError, UnimplementedError
from tfvfs.status._internal import ABSENT

THREADED_BYTES = 1 << 32
BUFFER_BYTES = 4 << 20  # With less, a cold file of a few MiB takes more round trips.
_UNSPECIFIED = -1
_STATE_TRIES = 3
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


class _Watch:
    """Collects what the bridge refuses this thread during the block, which TensorFlow may hide."""

    def __init__(self, operations: Operations) -> None:
        self._failures, self._thread = operations.failures, threading.get_ident()
        self.seen: list[Failure] = []

    def __enter__(self) -> Self:
        self._outer = self._failures.get(self._thread)
        self._failures[self._thread] = self.seen
        return self

    def __exit__(self, *exception: object) -> None:
        if self._outer is None:
            del self._failures[self._thread]
        else:
            self._outer += self.seen
            self._failures[self._thread] = self._outer

    def first(self, *harmless: type[BaseException]) -> Failure | None:
        return next((one for one in self.seen if not issubclass(one.kind, harmless)), None)


def _error(code: Code, message: str) -> Exception:
    errors: Any = importlib.import_module("tensorflow.python.framework.errors_impl")
    error: Exception = errors.exception_type_from_error_code(int(code))(None, None, message)
    return error


def _is_bridged(path: Any, operations: Operations) -> bool:
    is_path = isinstance(path, str | bytes | os.PathLike)
    return is_path and split_uri(os.fsdecode(path))[0] in operations.envs


def _wrap_in_place(function: Any, wrapper: Callable[..., Any]) -> None:
    """Makes ``function(...)`` call ``wrapper(original, ...)``. It changes the function itself,
    since TensorFlow exports it under many names, and the program may have imported it already."""

    def forward(*arguments: Any, _wrapper: Any, **options: Any) -> Any:
        return _wrapper(*arguments, **options)

    names = list(inspect.signature(function).parameters)
    if function.__closure__ or names != list(inspect.signature(wrapper).parameters)[1:]:
        raise TypeError(f"its {function.__name__} has another form")
    original = types.FunctionType(
        function.__code__, function.__globals__, argdefs=function.__defaults__
    )
    function.__kwdefaults__ = {"_wrapper": functools.partial(wrapper, original)}
    function.__code__, function.__defaults__ = forward.__code__, None
    function.__wrapped__ = original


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
    file_io: Any = importlib.import_module("tensorflow.python.lib.io.file_io")
    original = file_io.FileIO.readline

    @functools.wraps(original)
    def readline(self: Any) -> Any:
        if not (failure := vars(self).get("_tfvfs_failure")):
            with _Watch(operations) as watch:
                line = original(self)
            if not watch.seen or not (failure := watch.first(OutOfRangeError)):
                return line
            self._tfvfs_failure = failure
        raise _error(failure.code, f"{failure.message}; open the file again")

    file_io.FileIO.readline = readline


def _isdir(tf: Any, operations: Operations) -> None:
    """Makes ``tf.io.gfile.isdir`` raise where it would say False because of an outage or a denial.
    ``listdir``, ``walk`` and ``tf.train.load_checkpoint`` all ask it."""
    file_io: Any = importlib.import_module("tensorflow.python.lib.io.file_io")

    def isdir(original: Callable[..., bool], path: Any) -> bool:
        with _Watch(operations) as watch:
            answer = original(path)
        if failure := watch.first(*ABSENT, InvalidArgumentError):  # No directory has such a name.
            raise _error(failure.code, failure.message)
        return answer

    _wrap_in_place(file_io.is_directory_v2, isdir)


def _checkpoint_state(tf: Any, operations: Operations) -> None:
    """Makes ``tf.train.get_checkpoint_state`` raise if it cannot read the state file.

    TensorFlow would say that there is no checkpoint, and the job would start afresh and overwrite
    its run. ``latest_checkpoint``, ``CheckpointManager`` and the session managers all ask it.
    """
    module: Any = importlib.import_module("tensorflow.python.checkpoint.checkpoint_management")

    def get_state(
        original: Callable[..., Any], checkpoint_dir: Any, latest_filename: Any = None
    ) -> Any:
        if not _is_bridged(checkpoint_dir, operations):
            return original(checkpoint_dir, latest_filename)
        uri = os.path.join(os.fsdecode(checkpoint_dir), latest_filename or "checkpoint")
        for _ in range(_STATE_TRIES):  # A saver may be replacing the file just now.
            with _Watch(operations) as watch:
                if (state := original(checkpoint_dir, latest_filename)) is not None:
                    return state
            failure = watch.first(*ABSENT, IsADirectoryError, OutOfRangeError)
            if failure and failure.code != Code.ABORTED:
                break
            if not failure and (not tf.io.gfile.exists(uri) or tf.io.gfile.isdir(uri)):
                return None
        if failure:
            raise _error(failure.code, failure.message)
        raise _error(Code.DATA_LOSS, f"the state file {redact(uri)} is damaged; mend or delete it")

    _wrap_in_place(module.get_checkpoint_state, get_state)


def _checkpoint_reader(tf: Any, operations: Operations) -> None:
    """Makes a restore raise the store's own error. TensorFlow takes an index that it cannot reach
    for a missing one, and a program that catches NotFoundError would start afresh."""
    module: Any = importlib.import_module("tensorflow.python.training.py_checkpoint_reader")

    def new_reader(original: Callable[..., Any], filepattern: Any) -> Any:
        with _Watch(operations) as watch:
            try:
                return original(filepattern)
            except Exception as error:
                if failure := watch.first(*ABSENT, IsADirectoryError, OutOfRangeError):
                    raise _error(failure.code, failure.message) from error
                raise

    _wrap_in_place(module.NewCheckpointReader, new_reader)


def _no_overwrite(tf: Any, operations: Operations) -> None:
    """Makes ``tf.io.gfile.copy`` and ``rename`` raise if they cannot tell whether a target exists.
    TensorFlow would take it for missing, and replace it in spite of ``overwrite=False``."""
    file_io: Any = importlib.import_module("tensorflow.python.lib.io.file_io")

    def guarded(original: Callable[..., None], src: Any, dst: Any, overwrite: bool = False) -> None:
        if not overwrite and _is_bridged(dst, operations) and tf.io.gfile.exists(dst):
            raise _error(Code.ALREADY_EXISTS, "file already exists")
        original(src, dst, overwrite)

    _wrap_in_place(file_io.copy_v2, guarded)
    _wrap_in_place(file_io.rename_v2, guarded)


def _repeated_close(tf: Any, operations: Operations) -> None:
    """Makes a writer of records or summaries raise again once a ``flush`` or ``close`` has failed.
    TensorFlow lets go of the lost file, and reports success from then on."""
    summaries: Any = importlib.import_module("tensorflow.python.ops.summary_ops_v2")
    events: Any = importlib.import_module("tensorflow.python.summary.writer.event_file_writer")

    def remembering(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @functools.wraps(original)
        def method(self: Any) -> Any:
            if not (failure := vars(self).get("_tfvfs_failure")):
                with _Watch(operations) as watch:
                    try:
                        result = original(self)
                    finally:
                        failure = self._tfvfs_failure = watch.first(*ABSENT)
                if not failure:
                    return result
            raise _error(failure.code, failure.message)

        return method

    def asking_its_thread(original: Callable[[Any], None]) -> Callable[[Any], None]:
        @functools.wraps(original)
        def method(self: Any) -> None:
            original(self)
            failure = getattr(getattr(self, "_worker", None), "failure_exc_info", None)
            if failure and _is_bridged(self.get_logdir(), operations):
                raise failure[1]

        return method

    for writer, wrap in (
        (tf.io.TFRecordWriter, remembering),
        (summaries._ResourceSummaryWriter, remembering),
        (events.EventFileWriter, asking_its_thread),  # That of tf.compat.v1.summary.FileWriter.
    ):
        writer.flush, writer.close = wrap(writer.flush), wrap(writer.close)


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
    "checkpoint_reader": _checkpoint_reader,
    "checkpoint_state": _checkpoint_state,
    "isdir": _isdir,
    "keras_weights": _keras_weights,
    "large_tensors": _large_tensors,
    "no_overwrite": _no_overwrite,
    "record_buffer": _record_buffer,
    "readline": _readline,
    "repeated_close": _repeated_close,
}
