"""The Driver interface, the file objects made from it, and the built-in drivers."""

from tfvfs.filesystems._contract.transfer import FileCopy
from tfvfs.filesystems._driver import (
    Access,
    BufferBody,
    Capabilities,
    Checker,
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
from tfvfs.filesystems._folders.planning import CopyPlan
from tfvfs.filesystems._folders.publication import Aftermath, Publication, Situation
from tfvfs.filesystems._folders.snapshot import PendingEntry
from tfvfs.filesystems._folders.syncing import SyncReport
from tfvfs.filesystems._object_store import CommitOnce, ObjectStoreDriver

__all__ = [
    "Access",
    "Aftermath",
    "BufferBody",
    "Capabilities",
    "Checker",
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
    "PendingEntry",
    "Publication",
    "RandomAccessFile",
    "ReadOnlyMemoryRegion",
    "Reader",
    "Situation",
    "SpooledWriter",
    "SyncReport",
    "WritableFile",
    "Writer",
]
