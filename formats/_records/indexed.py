"""RecordFile: the records of one file, by number."""

import array
import contextlib
import itertools
import operator
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, Self, overload

from tfvfs._system import RetryingMap, Uri, anchored, given
from tfvfs.filesystems import RandomAccessFile
from tfvfs.formats._records.framing import (
    FOOTER,
    HEADER,
    MAX_RECORD_BYTES,
    OVERHEAD,
    Flaw,
    footer_for,
    header_for,
)
from tfvfs.formats._records.source import Source
from tfvfs.plugins import Env, default_env
from tfvfs.status import AbortedError, Code, OutOfRangeError, StatusError, builtin_code, error_class

_ADVICE = "read_records with skip_damaged=True reads past it"


class _NoSuchRecord(OutOfRangeError, IndexError):
    pass


class RecordFile(Sequence[bytes]):
    """A sequence of records, for loaders that shuffle. Threads and forked children may share it.

    Opening reads the file once, to check it and to find its records, and keeps 8 bytes for each.
    A compressed file is unpacked into a temporary one. It stays with the version that it opened.
    """

    def __init__(
        self, uri: Uri, *, max_record_bytes: int = MAX_RECORD_BYTES, env: Env | None = None
    ) -> None:
        self._uri, self._limit, self._env = anchored(given(uri)), max_record_bytes, env
        self._load(None)

    def _load(self, expected: tuple[str | None, int] | None) -> None:
        source = self._source = Source(self._env or default_env(), self._uri, self._limit)
        self._version = (source.file.signature, source.file.size)
        if expected not in (None, self._version):
            raise AbortedError(f"{source.uri} has changed since it was opened", filename=source.uri)
        source.start()
        self._offsets = array.array("q", [0])
        self._file = self._unpacked() if source.compression else source.file
        if not source.compression:
            for _ in self._indexing():
                pass

    def _indexing(self) -> Iterator[list[bytes]]:
        for item in self._source.scan():
            if isinstance(item, Flaw):
                raise self._source.data_loss(item, _ADVICE)
            lengths = (len(record) + OVERHEAD for record in item)
            self._offsets.extend(itertools.accumulate(lengths, initial=self._offsets.pop()))
            yield item

    def _unpacked(self) -> RandomAccessFile:
        try:
            with (
                contextlib.closing(self._source),
                tempfile.NamedTemporaryFile(prefix="tfvfs-") as spool,
            ):
                for record in itertools.chain.from_iterable(self._indexing()):
                    spool.writelines((header_for(len(record)), record, footer_for(record)))
                spool.flush()
                return default_env().new_random_access_file(
                    spool.name
                )  # The open file stays readable.
        except OSError as error:
            if isinstance(error, StatusError):
                raise
            kind = error_class(builtin_code(error) or Code.UNKNOWN)
            raise kind(f"unpack {self._source.uri}: {error}", filename=self._source.uri) from error

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> list[bytes]: ...
    def __getitem__(self, index: int | slice) -> bytes | list[bytes]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise _NoSuchRecord(f"{self._source.uri} has {len(self)} records, so none at {number}")
        start, end = self._offsets[number % len(self) : number % len(self) + 2]
        frame = self._file.read(start, end - start)
        record = frame[HEADER.size : -FOOTER.size]
        if footer_for(record) != frame[-FOOTER.size :]:
            flaw = Flaw(start, "the checksum of its data no longer matches")
            raise self._source.data_loss(flaw, _ADVICE)
        return record

    def __iter__(self) -> Iterator[bytes]:
        return RetryingMap(self.__getitem__, range(len(self)))

    def __reversed__(self) -> Iterator[bytes]:
        return RetryingMap(self.__getitem__, reversed(range(len(self))))

    def close(self) -> None:
        """Lets go of the file, and of any temporary copy."""
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<RecordFile {self._source.uri!r}, {len(self)} records>"

    def __getstate__(self) -> tuple[Any, ...]:
        return self._uri, self._limit, self._env, self._version

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._uri, self._limit, self._env, version = state
        self._load(version)
