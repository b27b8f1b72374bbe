"""The Driver interface, the file objects made from it, and the built-in drivers."""

from tfvfs._system import Stragglers, Task
from tfvfs.filesystems._context import DriverContext, TaskGroup
from tfvfs.filesystems._contract.transfer import FileCopy
from tfvfs.filesystems._driver import (
    ALWAYS,
    DIRECTORY,
    Access,
    Body,
    BufferBody,
    Capabilities,
    Checker,
    Chunk,
    Condition,
    Driver,
    Entry,
    FileStatistics,
    Page,
    Read,
    Reader,
    Writer,
)
from tfvfs.filesystems._files.random_access import RandomAccessFile, ReadOnlyMemoryRegion
from tfvfs.filesystems._files.writable import WritableFile
from tfvfs.filesystems._folders.planning import CopyPlan
from tfvfs.filesystems._folders.publication import Aftermath, Publication, Situation
from tfvfs.filesystems._folders.snapshot import PendingEntry
from tfvfs.filesystems._folders.syncing import SyncReport
from tfvfs.filesystems._object_store import CommitOnce, ObjectStoreDriver
from tfvfs.filesystems._toolkit import (
    BytesReader,
    SpooledWriter,
    as_body,
    changed,
    damaged,
    discard,
    read_into,
    read_up_to,
    same_version,
)

__all__ = [
    "ALWAYS",
    "DIRECTORY",
    "Access",
    "Aftermath",
    "Body",
    "BufferBody",
    "BytesReader",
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
    "Read",
    "ReadOnlyMemoryRegion",
    "Reader",
    "Situation",
    "SpooledWriter",
    "Stragglers",
    "SyncReport",
    "Task",
    "TaskGroup",
    "WritableFile",
    "Writer",
    "as_body",
    "changed",
    "damaged",
    "discard",
    "read_into",
    "read_up_to",
    "same_version",
]
