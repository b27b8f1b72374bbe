"""The Driver interface, the file objects made from it, and the built-in drivers."""

from tfvfs.filesystems._driver import (
    Capabilities,
    Chunk,
    Condition,
    Driver,
    Entry,
    FileStatistics,
    SpooledWriter,
    Writer,
)
from tfvfs.filesystems._files.random_access import RandomAccessFile, ReadOnlyMemoryRegion
from tfvfs.filesystems._files.writable import WritableFile

__all__ = [
    "Capabilities",
    "Chunk",
    "Condition",
    "Driver",
    "Entry",
    "FileStatistics",
    "RandomAccessFile",
    "ReadOnlyMemoryRegion",
    "SpooledWriter",
    "WritableFile",
    "Writer",
]
