"""What other folders need of this one, and users do not."""

from tfvfs.filesystems._contract.errors import Operation
from tfvfs.filesystems._contract.fetching import (
    OPENING_BYTES,
    fetch,
    is_retimed,
    open_version,
    try_reading,
)
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._contract.transfer import Transfer
from tfvfs.filesystems._contract.updating import Content, SharedFile
from tfvfs.filesystems._driver import (
    Body,
    BytesReader,
    as_body,
    changed,
    damaged,
    discard,
    drain,
    read_into,
    read_up_to,
    same_version,
)
from tfvfs.filesystems._drivers.choosing import fsspec_driver, fsspec_protocols, s3_driver
from tfvfs.filesystems._drivers.local.driver import LocalDriver
from tfvfs.filesystems._drivers.memory import MemoryDriver
from tfvfs.filesystems._files.opening import open_stream
from tfvfs.filesystems._files.text_stream import text_reader
from tfvfs.filesystems._files.writable import byte_view
from tfvfs.filesystems._files.write_stream import TextWriteStream, WriteStream
from tfvfs.filesystems._folders.comparing import SyncRecord
from tfvfs.filesystems._folders.folder import Folder
from tfvfs.filesystems._folders.moving import has_begun, move_directory
from tfvfs.filesystems._folders.planning import Planner
from tfvfs.filesystems._folders.publishing import publish
from tfvfs.filesystems._folders.running import Runner, Spread
from tfvfs.filesystems._folders.snapshot import Lister, pending_in
from tfvfs.filesystems._folders.syncing import Sync
from tfvfs.filesystems._folders.tidying import tidy
from tfvfs.filesystems._layers.backoff import DEFAULT_BUDGET, OUTAGE_BUDGET, RetryPolicy
from tfvfs.filesystems._layers.layer import Layer, LayerWriter, Version1Layer
from tfvfs.filesystems._layers.metrics import MetricsLayer, SchemeMetrics
from tfvfs.filesystems._layers.retry import RetryLayer
