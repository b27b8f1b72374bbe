"""tfvfs: a pluggable filesystem and a never-stale cache for ML programs.

Every function takes a local path or a URI, such as ``s3://bucket/key``::

    tfvfs.write_bytes("memory://note", b"hello")
    with tfvfs.open("memory://note") as file:
        print(file.read())

Ask ``help`` about the name for your job:

- Files: ``open``, ``read_bytes`` and ``write_bytes``. An ``Env`` lists, copies, syncs and deletes.
- Data sets: ``FileSet``, ``read_records`` and ``RecordWriter``.
- A training job's state: ``Run``.
- Models: ``load_checkpoint``, ``save_checkpoint`` and ``latest_checkpoint``.
- Other libraries: ``install`` gives them our schemes, and ``local_path`` a real path.
- A store of your own: ``Driver``, and the module ``tfvfs.conformance`` to test it.
- TensorFlow's models without TensorFlow: the module ``tfvfs.runtime``.
"""

from typing import TYPE_CHECKING

from tfvfs._file_set import FileSet
from tfvfs._files import open, read_bytes, write_bytes
from tfvfs._install import install
from tfvfs._local_path import local_path
from tfvfs._run import Run
from tfvfs.cache import BlockCache, CacheConfig, ExpiringLRUCache
from tfvfs.filesystems import (
    Capabilities,
    Chunk,
    Condition,
    Driver,
    DriverContext,
    Entry,
    FileStatistics,
    ObjectStoreDriver,
    Page,
    RandomAccessFile,
    Reader,
    ReadOnlyMemoryRegion,
    SpooledWriter,
    WritableFile,
    Writer,
)
from tfvfs.plugins import Env, default_env
from tfvfs.status import (
    AbortedError,
    AlreadyExistsError,
    CancelledError,
    Code,
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    StatusError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
    UnknownError,
)

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "BlockCache",
    "CacheConfig",
    "CancelledError",
    "Capabilities",
    "Checkpoint",
    "Chunk",
    "Code",
    "Condition",
    "DataLossError",
    "DeadlineExceededError",
    "Driver",
    "DriverContext",
    "Entry",
    "Env",
    "ExpiringLRUCache",
    "FailedPreconditionError",
    "FileSet",
    "FileStatistics",
    "InternalError",
    "InvalidArgumentError",
    "NotFoundError",
    "ObjectStoreDriver",
    "OutOfRangeError",
    "Page",
    "PermissionDeniedError",
    "RandomAccessFile",
    "ReadOnlyMemoryRegion",
    "Reader",
    "RecordFile",
    "RecordWriter",
    "ResourceExhaustedError",
    "Run",
    "SavedModel",
    "SpooledWriter",
    "StatusError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
    "WritableFile",
    "Writer",
    "default_env",
    "install",
    "latest_checkpoint",
    "load_checkpoint",
    "load_graph_def",
    "load_saved_model",
    "local_path",
    "merge_checkpoint_shards",
    "open",
    "parse_example",
    "parse_sequence_example",
    "read_bytes",
    "read_events",
    "read_records",
    "save_checkpoint",
    "save_checkpoint_shard",
    "save_graph_def",
    "serialize_example",
    "serialize_sequence_example",
    "write_bytes",
]

if TYPE_CHECKING:
    from tfvfs.formats import (
        Checkpoint,
        RecordFile,
        RecordWriter,
        SavedModel,
        latest_checkpoint,
        load_checkpoint,
        load_graph_def,
        load_saved_model,
        merge_checkpoint_shards,
        parse_example,
        parse_sequence_example,
        read_events,
        read_records,
        save_checkpoint,
        save_checkpoint_shard,
        save_graph_def,
        serialize_example,
        serialize_sequence_example,
    )

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            from importlib.metadata import version

            return version("tfvfs")
        # The formats need NumPy and protobuf, so they come in on first use.
        if name not in __all__:
            raise AttributeError(f"module 'tfvfs' has no attribute {name!r}")
        import tfvfs.formats

        return getattr(tfvfs.formats, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
