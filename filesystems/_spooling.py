"""A ready-made Writer for backends that take a whole file in one call."""

import io
from collections.abc import Callable
from typing import IO

from tfvfs.filesystems._driver import Writer

_MEMORY_LIMIT = 16 << 20


class SpooledWriter(Writer):
    """Gathers the content, in a temporary file once it passes 16 MiB, and then publishes it.

    ``publish`` gets a binary file at its start, and may return the new signature.
    """

    def __init__(self, publish: Callable[[IO[bytes]], str | None]) -> None:
        self._publish = publish
        self._spool: io.BytesIO | io.FileIO = io.BytesIO()

    def write(self, data: memoryview) -> None:
        spool = self._spool
        if isinstance(spool, io.BytesIO) and spool.tell() + len(data) > _MEMORY_LIMIT:
            import tempfile

            # Unbuffered, so that a forked child has nothing to flush into the parent's file.
            self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self.write(spool.getbuffer())
        while data:
            data = data[self._spool.write(data) :]

    def commit(self) -> str | None:
        # Each attempt gets a file of its own: many clients close the one that they upload.
        file: IO[bytes]
        if isinstance(self._spool, io.BytesIO):
            file = io.BytesIO(self._spool.getvalue())
        else:
            self._spool.seek(0)
            file = open(self._spool.fileno(), "rb", closefd=False)  # noqa: SIM115
        with file:
            signature = self._publish(file)
        self._spool.close()
        return signature if isinstance(signature, str) else None

    def abort(self) -> None:
        self._spool.close()
