"""Finding a SavedModel's file: in a folder, or in the newest of its numbered versions."""

from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._paths import join
from tfvfs.formats._searching import FileSearch

MODEL_FILES = frozenset({"saved_model.pb", "saved_model.pbtxt"})


def open_model_file(folder: str, files: FileSearch) -> tuple[str, RandomAccessFile] | None:
    for name in sorted(MODEL_FILES):
        if file := files.open(uri := join(folder, name)):
            return uri, file
    return None


def open_newest_version(folder: str, files: FileSearch) -> tuple[str, RandomAccessFile] | None:
    """An export writes the model's file last, so a version without one is not there yet."""
    numbers = [name for name in files.children(folder) if name.isascii() and name.isdigit()]
    for number in sorted(numbers, key=int, reverse=True):
        if found := open_model_file(version := join(folder, number), files):
            return found
        files.raise_if_denied("a SavedModel", version)
    return None
