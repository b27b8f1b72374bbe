"""The Driver interface, the file objects made from it, and the built-in drivers."""

from tfvfs.filesystems._driver import Driver, Writer
from tfvfs.filesystems._read_files import RandomAccessFile, ReadOnlyMemoryRegion
from tfvfs.filesystems._spooling import SpooledWriter
from tfvfs.filesystems._values import Capabilities, Chunk, Condition, Entry, FileStatistics
from tfvfs.filesystems._writable_file import WritableFile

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
