"""What other folders need of this one, and users do not."""

from tfvfs.filesystems._contract.comparing import SyncRecord
from tfvfs.filesystems._contract.errors import Operation
from tfvfs.filesystems._contract.fetching import OPENING_BYTES, fetch, open_version
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._contract.syncing import Sync
from tfvfs.filesystems._contract.transfer import Transfer
from tfvfs.filesystems._contract.trees import move_directory, plan_copy
from tfvfs.filesystems._driver import (
    Body,
    BytesReader,
    as_body,
    discard,
    drain,
    read_into,
    read_up_to,
    same_version,
    takes_if_absent,
)
from tfvfs.filesystems._drivers.choosing import fsspec_driver, fsspec_protocols, s3_driver
from tfvfs.filesystems._drivers.local.driver import LocalDriver
from tfvfs.filesystems._drivers.memory import MemoryDriver
from tfvfs.filesystems._files.opening import open_stream
from tfvfs.filesystems._files.text_stream import text_reader
from tfvfs.filesystems._files.writable import byte_view
from tfvfs.filesystems._files.write_stream import WriteStream
from tfvfs.filesystems._layers.backoff import DEFAULT_BUDGET, OUTAGE_BUDGET, RetryPolicy
from tfvfs.filesystems._layers.layer import Layer, LayerWriter, Version1Layer
from tfvfs.filesystems._layers.metrics import MetricsLayer, SchemeMetrics
from tfvfs.filesystems._layers.retry import RetryLayer
