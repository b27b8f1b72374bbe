"""``open``: from a mode string to the ``io`` object that it asks for."""

import io
from collections.abc import Callable, Mapping
from typing import IO, Any, cast

from tfvfs._system import redact
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._driver import FileStatistics
from tfvfs.filesystems._files.read_stream import ReadStream
from tfvfs.filesystems._files.text_stream import text_reader
from tfvfs.filesystems._files.write_stream import TextWriteStream, WriteStream
from tfvfs.status import InvalidArgumentError

_MODES = {
    spelling: (kind, flavour == "b")
    for kind in "rwax"
    for flavour in ("", "t", "b")
    for spelling in (kind + flavour, flavour + kind)
}


def as_text(stream: Any, encoding: str, errors: str | None, newline: str | None) -> Any:
    """Text over a binary file of ours, which keeps that file's rules."""
    wrap = TextWriteStream if isinstance(stream, WriteStream) else text_reader
    return wrap(stream, encoding, errors, newline)


def open_stream(
    opener: Callable[..., IO[Any]],
    filesystem: FileSystem,
    uri: str,
    mode: str,
    text: tuple[str | None, str | None, str | None],
    follow: bool,
    version: FileStatistics | None,
    attributes: Mapping[str, str] | None,
) -> IO[Any]:
    """``opener`` is the method that calls this. A reader's pickle opens the file with it."""
    if mode == "rb" and text == (None, None, None) and not (follow or version or attributes):
        return cast("IO[Any]", ReadStream(*filesystem.open_reader(uri), opener))  # The usual case.
    encoding, errors, newline = text

    def refuse(cause: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"open {redact(uri)}: {cause}", filename=redact(uri))

    if mode not in _MODES:
        raise refuse(f"mode {mode!r} is not supported; use r, w, a or x, with b for bytes")
    kind, binary = _MODES[mode]
    if follow and kind != "r":
        raise refuse("follow=True is for reading")
    if version and (follow or kind != "r"):
        raise refuse("a version is for reading, without follow")
    if attributes and kind not in "wx":
        raise refuse("attributes are for the modes w and x")
    if binary and (encoding, errors, newline) != (None, None, None):
        raise refuse("a binary mode takes no encoding, errors or newline")
    encoding = encoding or "utf-8"
    if not binary:
        try:  # Before anything is opened, so that a bad argument changes nothing.
            io.TextIOWrapper(io.BytesIO(), encoding, errors, newline)
        except (LookupError, ValueError) as error:
            raise refuse(str(error)) from None

    stream: Any
    if version:
        stream = ReadStream(*filesystem.open_version(uri, version, True), opener)
    elif kind == "r":
        stream = ReadStream(*filesystem.open_reader(uri, follow), None if follow else opener)
    else:
        if kind == "a":
            file = filesystem.new_appendable_file(uri, keep_on_drop=True)
        else:
            file = filesystem.new_atomic_file(uri, exclusive=kind == "x", attributes=attributes)
        stream = WriteStream(file, redact(uri), kind + "b")
    if not binary:
        stream = as_text(stream, encoding, errors, newline)
        stream.mode = mode
    return cast("IO[Any]", stream)
