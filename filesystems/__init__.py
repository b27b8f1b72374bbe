"""The Driver interface, the file objects made from it, and the built-in drivers."""

from tfvfs.filesystems._contract.syncing import SyncReport
from tfvfs.filesystems._contract.transfer import FileCopy
from tfvfs.filesystems._contract.trees import CopyPlan
from tfvfs.filesystems._driver import (
    BufferBody,
    Capabilities,
    Chunk,
    Condition,
    Driver,
    DriverContext,
    Entry,
    FileStatistics,
    Page,
    Reader,
    SpooledWriter,
    Writer,
)
from tfvfs.filesystems._files.random_access import RandomAccessFile, ReadOnlyMemoryRegion
from tfvfs.filesystems._files.writable import WritableFile
from tfvfs.filesystems._object_store import CommitOnce, ObjectStoreDriver

__all__ = [
    "BufferBody",
    "Capabilities",
    "Chunk",
    "CommitOnce",
    "Condition",
    "CopyPlan",
    "Driver",
    "DriverContext",
    "Entry",
    "FileCopy",
    "FileStatistics",
    "ObjectStoreDriver",
    "Page",
    "RandomAccessFile",
    "ReadOnlyMemoryRegion",
    "Reader",
    "SpooledWriter",
    "SyncReport",
    "WritableFile",
    "Writer",
]
