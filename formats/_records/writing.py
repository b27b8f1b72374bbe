"""RecordWriter."""

import zlib
from typing import TYPE_CHECKING, Any, Self

from tfvfs._system import Uri, byte_view, given
from tfvfs.formats._records.framing import footer_for, header_for
from tfvfs.formats._records.source import WINDOW_BITS
from tfvfs.plugins import Env, default_env
from tfvfs.status import FailedPreconditionError, InvalidArgumentError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class RecordWriter:
    """Writes a TFRecord file, all or nothing: it appears at ``close``, and an exception in the
    ``with`` block leaves what was there. ``compression`` is None, "gzip" or "zlib".
    One thread uses it at a time."""

    def __init__(self, uri: Uri, compression: str | None = None, *, env: Env | None = None) -> None:
        bits = WINDOW_BITS.get(str(compression).lower())
        if compression and bits is None:
            raise InvalidArgumentError(
                f'compression is None, "gzip" or "zlib", not {compression!r}'
            )
        self._deflater = zlib.compressobj(wbits=bits) if bits else None
        self._file: Any = (env or default_env()).open(given(uri), "wb")
        self._closed = False

    def write(self, record: "ReadableBuffer") -> None:
        """Adds one record."""
        if isinstance(record, str):
            raise InvalidArgumentError("a record is bytes, not str; encode it first")
        if self._closed:
            raise FailedPreconditionError("the RecordWriter is closed")
        data = byte_view(record)
        frame = b"".join((header_for(len(data)), data, footer_for(data)))
        self._file.write(self._deflater.compress(frame) if self._deflater else frame)

    def flush(self) -> None:
        """Reports any failure so far. It publishes nothing."""
        if self._closed:
            raise FailedPreconditionError("the RecordWriter is closed")
        self._file.write(b"")

    def close(self) -> None:
        """Finishes the file, and makes it visible, by the same rule as a file of ``open``."""
        self._finish()
        self._file.close()

    def commit(self) -> None:
        """``close`` that publishes even while an exception is being handled."""
        self._finish()
        self._file.commit()

    def _finish(self) -> None:
        was_closed, self._closed = self._closed, True
        if self._deflater and not was_closed:
            self._file.write(self._deflater.flush())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if kind is None:
            self.close()
        else:
            self._closed = True
            self._file.__exit__(kind, None, None)
